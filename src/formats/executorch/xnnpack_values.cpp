#include "formats/executorch/xnnpack_values.h"

#include <algorithm>
#include <array>
#include <utility>

namespace pumice::formats::executorch {
namespace {

constexpr uint32_t is_input = 1, is_output = 2;
constexpr int16_t nibbles_per_channel = 8, nibbles_per_group = 10;

DType stored_dtype(const xnn::Tensor& tensor) {
  using enum DType;
  constexpr std::array dtypes{f32, f16, i8, u8, i32, i8, i32, u8, i8, u8, i8, i32, f32, bf16};
  if (tensor.dtype() < 1 || tensor.dtype() > std::ssize(dtypes) || tensor.old_dynamic_dtype() != 0)
    fail(ErrorKind::unsupported,
         "its XNNPACK delegate has a dtype that Pumice does not know; export it with ExecuTorch 1.x");
  return dtypes[tensor.dtype() - 1];
}

/// The header has four zero bytes, its tag, its length in two bytes, and the places of the tables and the constants.
/// The oldest blobs have none.
bool has_header(const Storage& blob) { return has_tag(blob.bytes, 4, "XH00"); }

std::span<const std::byte> tables_of(const Storage& blob) {
  std::span<const std::byte> bytes = blob.bytes;
  if (has_header(blob)) bytes = part_of(bytes, number_at<uint32_t>(bytes, 10), number_at<uint32_t>(bytes, 14));
  if (!has_tag(bytes, 4, "XN01") && !has_tag(bytes, 4, "XN00"))
    fail(ErrorKind::unsupported, "its XNNPACK delegate is not of the version XN00 or XN01; update Pumice");
  return bytes;
}

template <class T>
std::span<const std::byte> bytes_in(const flatbuffers::Vector<T>* items) {
  return {reinterpret_cast<const std::byte*>(required(items).Data()), items->size() * sizeof(T)};
}

}  // namespace

XnnpackValues::XnnpackValues(const Storage& blob, NamedData named, Builder& builder)
    : builder_(builder), blob_(blob), named_(std::move(named)), graph_(tables_of(blob)) {
  if (has_header(blob))
    constants_ = {part_of(blob.bytes, number_at<uint32_t>(blob.bytes, 18), number_at<uint64_t>(blob.bytes, 22)),
                  blob.owner};
  for (int64_t i = 0; i < count_of(graph_->values()); ++i) {
    const xnn::Value& value = table_at(graph_->values(), i);
    const xnn::QuantizedTensor* quantized = value.content_as_QuantizedTensor();
    const xnn::Tensor& tensor = required(quantized != nullptr ? quantized->tensor() : value.content_as_Tensor());
    entries_[tensor.id()] = {&tensor, quantized};
  }
}

const XnnpackValues::Entry& XnnpackValues::at(uint32_t id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) damaged("an XNNPACK node names no tensor");
  return found->second;
}

XnnpackValues::Entry& XnnpackValues::at(uint32_t id) { return const_cast<Entry&>(std::as_const(*this).at(id)); }

std::map<uint32_t, size_t> XnnpackValues::arguments(bool outputs) const {
  std::map<uint32_t, size_t> found;
  for (const auto& [id, entry] : entries_) {
    if ((entry.tensor->flags() & (outputs ? is_output : is_input)) != 0) found[id] = entry.tensor->argument();
  }
  return found;
}

DType XnnpackValues::real_dtype(uint32_t id) const {
  return at(id).quantized != nullptr ? DType::f32 : stored_dtype(*at(id).tensor);
}

Storage XnnpackValues::bytes_of(uint32_t constant) const {
  if (count_of(graph_->constants()) == 0)
    return {bytes_in(table_at(graph_->inline_constants(), constant).bytes()), graph_.owner_or(blob_.owner)};
  const xnn::Constant& place = table_at(graph_->constants(), constant);
  if (place.offset() == UINT64_MAX) return named_(text_of(place.key()));
  return {part_of(constants_.bytes, place.offset(), place.length()), constants_.owner};
}

Argument XnnpackValues::weight(const std::string& name, DType dtype, const std::vector<int64_t>& sizes,
                               const Storage& storage) {
  return {builder_.add_weight(fmt::format("{}{}", name, builder_.program.weights.size()), dtype, sizes, {}, storage)};
}

Argument XnnpackValues::constant(const Entry& entry) {
  const xnn::Tensor& tensor = *entry.tensor;
  const std::vector<int64_t> sizes = numbers_of(tensor.sizes());
  const bool is_packed = tensor.dtype() == nibbles_per_channel || tensor.dtype() == nibbles_per_group;
  const int64_t count = checked_count(sizes);
  const int64_t rows = sizes.empty() ? 1 : std::max<int64_t>(sizes[0], 1);
  const Argument elements =
      weight("constant", stored_dtype(tensor), is_packed ? std::vector{rows, (count / rows + 1) / 2} : sizes,
             bytes_of(tensor.constant()));
  if (entry.quantized == nullptr) return elements;
  if (const xnn::PerTensor* grid = entry.grid())
    return builder_.call("xnnpack.dequantize", {elements, {double{grid->scale()}}, {int64_t{grid->zero_point()}}});

  std::vector<int64_t> block = sizes;
  const auto scales_of = [&](const auto& quantization, DType dtype) {
    if (quantization.axis() < 0 || quantization.axis() >= std::ssize(block) || count == 0)
      damaged("a weight is quantized along no dimension");
    block[quantization.axis()] = 1;
    const std::vector<int64_t> shape{count / checked_count(block)};
    if (quantization.scales_constant() != 0)
      return weight("scales", dtype, shape, bytes_of(quantization.scales_constant()));
    return weight("scales", DType::f32, shape, {bytes_in(quantization.scales()), graph_.owner_or(blob_.owner)});
  };
  const xnn::PerGroup* groups = entry.quantized->quantization_as_PerGroup();
  if (groups != nullptr) {
    if (block.size() != 2 || groups->group_size() < 1) damaged("a weight has impossible groups");
    block[1] = groups->group_size();
  }
  const Argument scales = groups != nullptr
                              ? scales_of(*groups, DType::bf16)
                              : scales_of(required(entry.quantized->quantization_as_PerChannel()), DType::f32);
  return builder_.call("xnnpack.dequantize_blocks",
                       {elements, scales, list_of<int64_t>(sizes), list_of<int64_t>(block), {is_packed}});
}

Argument XnnpackValues::converted(const Argument& value, DType dtype) {
  Argument result{builder_.declare_tensor(dtype, std::nullopt)};
  builder_.call(convert_op, {value}, {result});
  return result;
}

Argument XnnpackValues::read(uint32_t id) {
  Entry& entry = at(id);
  if (!entry.real && entry.tensor->constant() == 0) damaged("an XNNPACK node reads a tensor that nothing has written");
  if (!entry.real) entry.real = constant(entry);
  return *entry.real;
}

Argument XnnpackValues::read(uint32_t id, DType dtype) {
  return real_dtype(id) == dtype ? read(id) : converted(read(id), dtype);
}

void XnnpackValues::write(uint32_t id, const Argument& real) {
  Entry& entry = at(id);
  if (entry.quantized == nullptr) {
    entry.real = converted(real, real_dtype(id));
  } else if (const xnn::PerToken* tokens = entry.quantized->quantization_as_PerToken()) {
    entry.real = builder_.call("xnnpack.round_tokens", {real, {int64_t{tokens->token_dimensions()}}});
  } else {
    entry.real = real;
    entry.stored.reset();
    define_stored(id, stored(id));
  }
}

void XnnpackValues::write_moved(uint32_t id, const Argument& real, uint32_t source) {
  const xnn::PerTensor *from = at(source).grid(), *to = at(id).grid();
  if (from == nullptr || to == nullptr || from->scale() != to->scale() || from->zero_point() != to->zero_point())
    return write(id, real);
  at(id).real = real;
}

void XnnpackValues::define_stored(uint32_t id, const Argument& stored) {
  Entry& entry = at(id);
  const xnn::PerTensor* grid = entry.grid();
  if (grid == nullptr) return write(id, stored);
  entry.stored = stored;
  entry.real = builder_.call("xnnpack.dequantize", {stored, {double{grid->scale()}}, {int64_t{grid->zero_point()}}});
}

Argument XnnpackValues::stored(uint32_t id) {
  const Entry& entry = at(id);
  if (entry.stored) return *entry.stored;
  if (entry.quantized == nullptr) return read(id);
  const xnn::PerTensor& grid = required(entry.grid());
  return builder_.call("xnnpack.quantize",
                       {read(id), {double{grid.scale()}}, {int64_t{grid.zero_point()}}, {stored_dtype(*entry.tensor)}});
}

}  // namespace pumice::formats::executorch
