// Where a .pte file and its .ptd files keep their bytes.
#pragma once

#include <map>

#include "base/mapped_file.h"
#include "formats/executorch/buffers.h"
#include "formats/executorch/builder.h"
#include "program_generated.h"

namespace pumice::formats::executorch {

class Container {
 public:
  Container(std::shared_ptr<const MappedFile> file, const std::vector<std::shared_ptr<const MappedFile>>& data_files);

  /// The first if `name` is empty.
  const pte::Method& method(const std::string& name) const;
  const pte::File& root() const { return *root_; }
  Storage blob(const pte::Delegate& delegate) const;
  Storage named(const std::string& key) const;
  /// A constant's elements or a buffer's first ones, if the file has them. More bytes may follow.
  std::optional<Storage> elements(const pte::Tensor& tensor) const;

 private:
  void add_data_file(const std::shared_ptr<const MappedFile>& file);
  Storage segment(int64_t index) const;
  Storage segment_part(const pte::SegmentParts& parts, uint32_t index) const;
  Storage inline_bytes(const pte::Bytes& bytes) const;

  std::shared_ptr<const MappedFile> file_;
  Verified<pte::File> root_;
  std::span<const std::byte> segments_;
  std::map<std::string, Storage> named_;
};

}  // namespace pumice::formats::executorch
