// The tensors of an ONNX model, wherever their elements are kept.
#pragma once

#include "formats/onnx/fields.h"
#include "formats/onnx/model.h"

namespace pumice::formats::onnx {

class TensorReader {
 public:
  TensorReader(const std::shared_ptr<const MappedFile>& file, const Files& data_files)
      : files{file}, data_files_(data_files) {}

  StoredTensor read(Message message);

  /// The model's file, and then those that were opened for external data.
  Files files;

 private:
  std::shared_ptr<const MappedFile> external_file(std::string_view location);

  const Files& data_files_;
  std::map<std::string_view, std::shared_ptr<const MappedFile>> by_location_;
};

}  // namespace pumice::formats::onnx
