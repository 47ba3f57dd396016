#include "formats/executorch/values.h"

#include "formats/executorch/buffers.h"
#include "formats/executorch/pumice_blob.h"

namespace pumice::formats::executorch {

DType dtype_of(const pte::Tensor& tensor) {
  static const std::map<int, DType> dtypes{{0, DType::u8},       {1, DType::i8},   {2, DType::i16}, {3, DType::i32},
                                           {4, DType::i64},      {5, DType::f16},  {6, DType::f32}, {7, DType::f64},
                                           {11, DType::boolean}, {15, DType::bf16}};
  const auto found = dtypes.find(tensor.scalar_type());
  if (found != dtypes.end()) return found->second;
  fail(ErrorKind::unsupported,
       "it has a tensor of PyTorch's scalar type {} (complex, 8-bit float, quantized or wide unsigned), which Pumice "
       "lacks",
       int{tensor.scalar_type()});
}

uint64_t bytes_of(const pte::Tensor& tensor) {
  return checked_count(numbers_of(tensor.sizes())) * size_of(dtype_of(tensor));
}

std::optional<Values::Place> place_of(const pte::Tensor* tensor) {
  if (tensor == nullptr || tensor->allocation() == nullptr || bytes_of(*tensor) == 0) return std::nullopt;
  const pte::Allocation& place = *tensor->allocation();
  return Values::Place{place.arena(), (uint64_t{place.offset_high()} << 32U) | place.offset_low()};
}

bool is_constant_slot(const pte::Value& value) {
  return value.content_type() == pte::Content_Null || value.content_type() == pte::Content_String;
}

const pte::Value& Values::at(int64_t index) const { return table_at(method_.values(), index); }

Argument Values::read(int64_t index) {
  if (const auto found = written.unplaced.find(index); found != written.unplaced.end()) return found->second;
  if (const auto input = integer_inputs_.find(index); input != integer_inputs_.end()) {
    Input& port = builder_.program.inputs[input->second];
    if (const auto* typical = port.value.as<int64_t>())
      port.value = {builder_.declare_symbol(port.name, -INT32_MAX, *typical)};
    return port.value;
  }
  const pte::Value& value = at(index);
  if (const auto* tensor = value.content_as_Tensor()) return read_tensor(index, *tensor);
  if (const auto* integer = value.content_as_Int()) return {int64_t{integer->value()}};
  if (const auto* truth = value.content_as_Bool()) return {truth->value()};
  if (const auto* real = value.content_as_Double()) return {real->value()};
  if (const auto* text = value.content_as_String()) return {text_of(text->value())};
  if (const auto* list = value.content_as_DoubleList()) return list_of<double>(numbers_of<double>(list->items()));
  if (const auto* list = value.content_as_BoolList()) return list_of<bool>(numbers_of(list->items()));
  if (const auto* list = value.content_as_IntList()) return read_list(numbers_of(list->indices()));
  if (const auto* list = value.content_as_TensorList()) return read_list(numbers_of(list->indices()));
  if (const auto* list = value.content_as_OptionalTensorList()) return read_list(numbers_of(list->indices()));
  if (value.content_type() != pte::Content_Null) damaged("a value is of no known kind");
  return {};
}

Argument Values::read_list(const std::vector<int64_t>& indices) {
  std::vector<Argument> items;
  for (const int64_t index : indices) {
    if (index != -1 && at(index).content_type() >= pte::Content_IntList) damaged("a list holds a list");
    items.push_back(index == -1 ? Argument() : read(index));
  }
  return {std::move(items)};
}

Reference Values::add_weight(int64_t index, const pte::Tensor& tensor) {
  std::string name = tensor.extras() != nullptr ? text_of(tensor.extras()->name()) : "";
  if (name.empty()) name = fmt::format("value{}", index);
  if (tensor.storage_offset() != 0) damaged("a tensor starts within its storage");
  const Reference weight = builder_.add_weight(name, dtype_of(tensor), numbers_of(tensor.sizes()),
                                               numbers_of(tensor.dim_order()), container_.elements(tensor));
  Holding& holding = builder_.holdings.emplace_back(builder_.holding_of(weight));
  holding.changes = tensor.allocation() != nullptr;
  holding.is_in_program = true;
  return weight;
}

Argument Values::read_tensor(int64_t index, const pte::Tensor& tensor) {
  const std::optional<Place> place = place_of(&tensor);
  if (!place) {
    if (bytes_of(tensor) > 0 && !container_.elements(tensor)) damaged("a tensor is read that nothing has written");
    if (!constants_.contains(index)) constants_[index] = {add_weight(index, tensor)};
    return constants_[index];
  }
  for (const std::map<Place, Occupant>* occupants : {&written.placed, &buffers_}) {
    auto found = occupants->upper_bound(*place);
    if (found == occupants->begin() || (--found)->first.first != place->first) continue;
    if (found->second.tensor == &tensor) return found->second.value;
    const uint64_t offset = place->second - found->first.second;
    if (offset < bytes_of(*found->second.tensor)) return view_of(found->second, offset, tensor);
  }
  return add_buffer(index, tensor);
}

Argument Values::add_buffer(int64_t index, const pte::Tensor& tensor) {
  const Reference buffer = add_weight(index, tensor);
  builder_.unshare(buffer);
  buffers_[place_of(&tensor).value()] = {&tensor, {buffer}};
  return {buffer};
}

void Values::define_shared_buffer(const pte::Tensor& tensor) {
  const Argument buffer = add_buffer(std::ssize(buffers_), tensor);
  const std::string name = tensor.extras() != nullptr ? text_of(tensor.extras()->name()) : "";
  builder_.holdings.back().has_name = !name.empty();
  builder_.share(*buffer.as<Reference>(), name.empty() ? name : placeholder_name(name));
}

Argument Values::view_of(const Occupant& base, uint64_t offset, const pte::Tensor& tensor) {
  const pte::Tensor& whole = *base.tensor;
  if (whole.scalar_type() != tensor.scalar_type()) damaged("two tensors of different dtypes share memory");
  const std::vector<int64_t> sizes = numbers_of(tensor.sizes());
  if (offset == 0 && sizes == numbers_of(whole.sizes())) return base.value;
  Argument elements = base.value;
  if (offset != 0 || bytes_of(tensor) != bytes_of(whole)) {
    const auto start = static_cast<int64_t>(offset / size_of(dtype_of(tensor)));
    elements = builder_.call("aten.view_copy.default", {elements, list_of<int64_t>(std::vector{-1})});
    elements = builder_.call("aten.narrow_copy.default", {elements, {int64_t{0}}, {start}, {checked_count(sizes)}});
  }
  const Argument view{builder_.declare_tensor(dtype_of(tensor), sizes)};
  builder_.call("aten.view_copy.default", {elements, list_of<int64_t>(sizes)}, {view});
  return view;
}

void Values::write(int64_t index, Argument value, bool is_view) {
  const pte::Tensor* tensor = at(index).content_as_Tensor();
  const std::optional<Place> place = place_of(tensor);
  if (!place || is_view) {
    written.unplaced[index] = std::move(value);
    return;
  }
  const Place end{place->first, place->second + bytes_of(*tensor)};
  if (end < *place) damaged("a tensor lies beyond its arena");
  written.unplaced.erase(index);
  written.placed.erase(written.placed.lower_bound(*place), written.placed.lower_bound(end));
  written.placed[*place] = {tensor, std::move(value)};
}

Argument Values::define(int64_t index, bool is_view) {
  const pte::Value& value = at(index);
  if (const auto* list = value.content_as_TensorList()) {
    std::vector<Argument> members;
    for (const int64_t member : numbers_of(list->indices())) {
      required(at(member).content_as_Tensor());
      members.push_back(define(member));
    }
    return {std::move(members)};
  }
  if (value.content_type() == pte::Content_Null) return {};
  const pte::Tensor* tensor = value.content_as_Tensor();
  const bool is_static = tensor != nullptr && tensor->is_dynamic() == 0;
  const auto sizes = is_static ? std::optional(numbers_of(tensor->sizes())) : std::nullopt;
  Argument fresh{tensor != nullptr ? builder_.declare_tensor(dtype_of(*tensor), sizes) : builder_.declare_number()};
  write(index, fresh, is_view);
  return fresh;
}

bool Values::define_input(int64_t index) {
  std::vector<Input>& inputs = builder_.program.inputs;
  const std::string name = fmt::format("input{}", inputs.size());
  const pte::Tensor* tensor = at(index).content_as_Tensor();
  if (tensor == nullptr) {
    if (is_constant_slot(at(index))) return false;
    if (at(index).content_type() > pte::Content_Double) fail(ErrorKind::unsupported, "its '{}' is a list", name);
    Argument fixed = read(index);
    if (fixed.as<int64_t>() != nullptr) integer_inputs_[index] = inputs.size();
    inputs.push_back({name, std::move(fixed)});
    return false;
  }
  inputs.push_back({name, {builder_.declare_tensor(dtype_of(*tensor), numbers_of(tensor->sizes()))}});
  write(index, inputs.back().value);
  return tensor->is_dynamic() != 0;
}

void Values::update_buffers() {
  for (const auto& [place, buffer] : std::map(buffers_)) {
    if (written.placed.contains(place))
      builder_.add_update(*buffer.value.as<Reference>(), read_tensor(-1, *buffer.tensor));
  }
}

}  // namespace pumice::formats::executorch
