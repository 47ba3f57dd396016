// The tensors of an XNNPACK delegate. Calls see real numbers: a quantized tensor is dequantized as it is read, and
// rounded to its grid as it is written, which gives the graph that a quantized .pt2 file does.
#pragma once

#include "formats/executorch/buffers.h"
#include "formats/executorch/builder.h"
#include "xnnpack_graph_generated.h"

namespace pumice::formats::executorch {

class XnnpackValues {
 public:
  XnnpackValues(const Storage& blob, NamedData named, Builder& builder);

  const xnn::Graph& graph() const { return *graph_; }
  /// The ids of the tensors that are the delegate's inputs or outputs, each with its place among the arguments.
  std::map<uint32_t, size_t> arguments(bool outputs) const;
  /// As they were at export.
  std::vector<int64_t> sizes(uint32_t id) const { return numbers_of(at(id).tensor->sizes()); }
  /// The dtype in which the tensor is read.
  DType real_dtype(uint32_t id) const;

  Argument read(uint32_t id);
  Argument read(uint32_t id, DType dtype);
  void write(uint32_t id, const Argument& real);
  /// The same, where each element is one of `source`'s.
  void write_moved(uint32_t id, const Argument& real, uint32_t source);
  /// These take and give the dtype that ExecuTorch has for the tensor.
  void define_stored(uint32_t id, const Argument& stored);
  Argument stored(uint32_t id);

 private:
  struct Entry {
    const xnn::Tensor* tensor;
    const xnn::QuantizedTensor* quantized;
    std::optional<Argument> real, stored;

    const xnn::PerTensor* grid() const {
      return quantized != nullptr ? quantized->quantization_as_PerTensor() : nullptr;
    }
  };

  const Entry& at(uint32_t id) const;
  Entry& at(uint32_t id);
  Storage bytes_of(uint32_t constant) const;
  Argument weight(const std::string& name, DType dtype, const std::vector<int64_t>& sizes, const Storage& storage);
  Argument constant(const Entry& entry);
  Argument converted(const Argument& value, DType dtype);

  Builder& builder_;
  Storage blob_, constants_;
  NamedData named_;
  Verified<xnn::Graph> graph_;
  std::map<uint32_t, Entry> entries_;
};

}  // namespace pumice::formats::executorch
