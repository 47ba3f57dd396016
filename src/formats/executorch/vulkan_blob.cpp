#include "formats/executorch/vulkan_blob.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "formats/executorch/buffers.h"
#include "vulkan_graph_generated.h"

namespace pumice::formats::executorch {
namespace {

constexpr int8_t no_dtype = 127;

DType dtype_of(int8_t code) {
  constexpr std::array dtypes{DType::boolean, DType::u8,  DType::i8,  DType::i32,
                              DType::f16,     DType::f32, DType::f64, DType::i64};
  if (code < 0 || code >= std::ssize(dtypes)) damaged("a tensor is of no known dtype");
  return dtypes[code];
}

/// The dtype before `force_fp16`, except for a constant.
DType staged_dtype(const vk::Tensor& tensor) {
  return dtype_of(tensor.staging_dtype() == no_dtype ? tensor.dtype() : tensor.staging_dtype());
}

/// The exporter writes int64 as int32, which is the rarer of the two.
DType computed_dtype(const vk::Tensor& tensor) {
  return staged_dtype(tensor) == DType::i32 ? DType::i64 : staged_dtype(tensor);
}

/// Only some names have their namespace.
std::string full_name(const std::string& op) {
  const auto dots = std::ranges::count(op, '.');
  if (dots == 0) return "operator." + op;
  if (dots > 1) return op;
  const bool is_llama = op.find("sdpa") != std::string::npos || op.starts_with("update_cache");
  return (is_llama ? "llama." : "aten.") + op;
}

/// Numbers that Python holds equal share one value, so a dimension may arrive as 1.0.
Argument number_of(double value) {
  const bool is_whole = std::abs(value) < 0x1p24 && value == std::trunc(value) && !(value == 0 && std::signbit(value));
  return is_whole ? Argument{static_cast<int64_t>(value)} : Argument{value};
}

bool is_cache(const std::string& op, size_t position) {
  if (op.starts_with("llama.sdpa_with_kv_cache.")) return position == 3 || position == 4;
  return op.starts_with("llama.update_cache.") && position == 1;
}

/// Whether the operand is the weight or bias of a layer. Nobody updates a tensor that is read only so.
bool is_layer_parameter(const std::string& op, size_t position) {
  const auto has = [&](const char* part) { return op.find(part) != std::string::npos; };
  if (has(".addmm.") || has("embedding")) return position == 0;
  return position > 0 && (has(".linear") || has(".conv") || has("_norm"));
}

}  // namespace

class VulkanBlob::Reader {
 public:
  Reader(const VulkanBlob& blob, Builder& builder, bool is_static, bool is_alone)
      : blob_(blob), graph_(*blob.graph_), builder_(builder), is_static_(is_static), is_alone_(is_alone) {}

  std::vector<Argument> read(const std::vector<Argument>& inputs, size_t output_count) {
    const std::vector<int64_t> input_ids = numbers_of(graph_.inputs());
    for (size_t i = 0; i < input_ids.size(); ++i) defined_[input_ids[i]] = inputs.at(i);
    for (int64_t i = 0; i < count_of(graph_.calls()); ++i) read_call(table_at(graph_.calls(), i));
    const std::vector<int64_t> output_ids = numbers_of(graph_.outputs());
    if (output_ids.size() < output_count) {
      fail(ErrorKind::unsupported,
           "a Vulkan delegate leaves out an unused input or a repeated output, and does not say which; export it with "
           "ExecuTorch 1.6 or later, or with no partitioner");
    }
    // The new values of buffers come first, and the caller has no place for them.
    const size_t surplus = output_ids.size() - output_count;
    std::vector<Argument> outputs;
    for (size_t i = surplus; i < output_ids.size(); ++i) outputs.push_back(value_of(output_ids[i]));
    for (size_t i = 0; i < surplus; ++i) update_buffer_with(output_ids[i]);
    for (const auto& [id, weight] : weights_) {
      if (updates_.contains(id) || data_operands_.contains(id))
        builder_.holdings.emplace_back(builder_.holding_of(weight)).changes = updates_.contains(id);
    }
    for (const auto& [id, value] : updates_) {
      builder_.unshare(weights_.at(id));
      builder_.add_update(weights_.at(id), value);
    }
    return outputs;
  }

 private:
  const vk::Value& at(int64_t id) const { return table_at(graph_.values(), id); }

  int64_t unpacked(int64_t id) const {
    const auto found = prepacked_.find(id);
    return found != prepacked_.end() ? found->second : id;
  }

  DType working_dtype(const vk::Tensor& tensor) const {
    if (tensor.constant() < 0) return computed_dtype(tensor);
    return blob_.is_half_ && dtype_of(tensor.dtype()) == DType::f16 ? DType::f32 : dtype_of(tensor.dtype());
  }

  Argument value_of(int64_t id) {
    id = unpacked(id);
    if (const auto found = defined_.find(id); found != defined_.end()) return found->second;
    const vk::Value& value = at(id);
    if (const auto* tensor = value.content_as_Tensor()) {
      const Argument found = constant(id, *tensor);
      return defined_[id] = found;
    }
    if (const auto* integer = value.content_as_Int()) return {int64_t{integer->value()}};
    if (const auto* real = value.content_as_Double()) return number_of(real->value());
    if (const auto* truth = value.content_as_Bool()) return {truth->value()};
    if (const auto* text = value.content_as_String()) return {text_of(text->value())};
    if (const auto* list = value.content_as_IntList()) return list_of<int64_t>(numbers_of(list->items()));
    if (const auto* list = value.content_as_DoubleList()) return list_of<double>(numbers_of<double>(list->items()));
    if (const auto* list = value.content_as_BoolList()) return list_of<bool>(numbers_of(list->items()));
    if (value.content_type() == vk::Content_Null) return {};
    std::vector<Argument> items;
    for (const int64_t member : members_of(required(value.content_as_ValueList()))) items.push_back(value_of(member));
    return {std::move(items)};
  }

  std::vector<int64_t> members_of(const vk::ValueList& list) const {
    std::vector<int64_t> ids = numbers_of(list.ids());
    for (const int64_t id : ids) {
      if (at(unpacked(id)).content_type() == vk::Content_ValueList) damaged("a list holds a list");
    }
    return ids;
  }

  Argument constant(int64_t id, const vk::Tensor& tensor) {
    const std::vector<int64_t> sizes = numbers_of(tensor.sizes());
    std::optional<Storage> storage;
    if (checked_count(sizes) > 0) {
      const vk::Constant& place = table_at(graph_.constants(), tensor.constant());
      storage = place.offset() == UINT64_MAX
                    ? blob_.named_(text_of(place.key()))
                    : Storage{part_of(blob_.constants_.bytes, place.offset(), place.length()), blob_.constants_.owner};
    }
    const Reference weight =
        builder_.add_weight(fmt::format("constant{}", id), dtype_of(tensor.dtype()), sizes, {}, storage);
    weights_[id] = weight;
    if (working_dtype(tensor) == dtype_of(tensor.dtype())) return {weight};
    Argument widened{builder_.declare_tensor(working_dtype(tensor), sizes)};
    builder_.call(convert_op, {{weight}}, {widened});
    return widened;
  }

  /// A cache looks like a constant, and equal ones share their bytes. Each starts as zeros of its own. So does one that
  /// ExecuTorch passes in, which it never reads back.
  Argument cache(int64_t id) {
    id = unpacked(id);
    const vk::Tensor& tensor = required(at(id).content_as_Tensor());
    if (operands_.contains(id) && !operands_[id].empty())
      fail(ErrorKind::unsupported, "a Vulkan delegate writes to a copy of a key-value cache");
    if ((tensor.constant() >= 0 || is_alone_) && caches_.insert(id).second) {
      const Reference zeros = builder_.add_weight(fmt::format("cache{}", id), working_dtype(tensor),
                                                  numbers_of(tensor.sizes()), {}, std::nullopt);
      builder_.holdings.emplace_back(builder_.holding_of(zeros)).changes = true;
      defined_[id] = {zeros};
    }
    return value_of(id);
  }

  Argument define(int64_t id) {
    if (const auto* list = at(id).content_as_ValueList()) {
      std::vector<Argument> members;
      for (const int64_t member : members_of(*list)) members.push_back(define(member));
      return {std::move(members)};
    }
    const vk::Tensor* tensor = at(id).content_as_Tensor();
    if (tensor == nullptr) return defined_[id] = {builder_.declare_number()};
    const auto sizes = is_static_ ? std::optional(numbers_of(tensor->sizes())) : std::nullopt;
    const Argument fresh{builder_.declare_tensor(working_dtype(*tensor), sizes)};
    // With `alias_buffer_mutations`, a call writes over the buffer itself.
    if (tensor->constant() >= 0) {
      value_of(id);
      if (weights_.contains(id)) updates_[id] = fresh;
    }
    return defined_[id] = fresh;
  }

  void read_call(const vk::Call& call) {
    const std::string op = full_name(text_of(call.op()));
    std::vector<int64_t> ids = numbers_of(call.arguments());
    if (ids.empty()) damaged("a call has no result");
    const int64_t result = ids.back();
    ids.pop_back();
    if (op == "et_vk.prepack.default" && ids.size() == 1 && at(result).content_as_Tensor() != nullptr &&
        at(ids[0]).content_as_Tensor() != nullptr) {
      prepacked_[result] = unpacked(ids[0]);
      return;
    }
    note_data_operands(op, ids);
    std::vector<Argument> arguments;
    for (const int64_t id : ids) arguments.push_back(is_cache(op, arguments.size()) ? cache(id) : value_of(id));
    const auto* list = at(result).content_as_ValueList();
    for (const int64_t member : list != nullptr ? members_of(*list) : std::vector{result}) operands_[member] = ids;
    const Argument results = define(result);
    // A list of tensors is one result, and a tuple is several; the interpreter takes either as a list.
    builder_.call(op, std::move(arguments), {results});
  }

  /// The blob does not say which buffer a surplus output is the new value of: models that assign the same values to
  /// their buffers in different orders export to the same bytes. So only one constant may fit.
  void update_buffer_with(int64_t output) {
    if (caches_.contains(unpacked(output)) || updates_.contains(unpacked(output))) return;
    const vk::Tensor& made = required(at(output).content_as_Tensor());
    std::vector<int64_t> candidates;
    for (const auto& [id, weight] : weights_) {
      const vk::Tensor& tensor = *at(id).content_as_Tensor();
      if (id != unpacked(output) && tensor.dtype() == made.dtype() &&
          numbers_of(tensor.sizes()) == numbers_of(made.sizes()))
        candidates.push_back(id);
    }
    if (candidates.size() > 1) {
      std::erase_if(candidates, [&](int64_t id) { return !data_operands_.contains(id); });
      if (count_of(made.sizes()) == 0) drop_python_numbers(candidates);
      if (candidates.size() == 1 && !is_computed_from(output, candidates[0])) candidates.clear();
    }
    if (candidates.size() != 1 || updates_.contains(candidates[0]))
      refuse_delegated_buffer(numbers_of(made.sizes()), "does not say which of its tensors of that shape it is");
    updates_[candidates[0]] = value_of(output);
  }

  /// Python's numbers become 0-d constants, which are listed after all buffers. A counter starts at zero.
  void drop_python_numbers(std::vector<int64_t>& candidates) const {
    const auto is_zero = [&](int64_t id) { return builder_.holding_of(weights_.at(id)).is_zero(); };
    if (std::ranges::count_if(candidates, is_zero) == 1 && is_zero(candidates[0])) candidates.resize(1);
  }

  bool is_computed_from(int64_t result, int64_t source) {
    std::set<int64_t> seen;
    for (std::vector<int64_t> level{result}; !level.empty();) level = operands_of(level, seen);
    return seen.contains(source);
  }

  void note_data_operands(const std::string& op, const std::vector<int64_t>& ids) {
    for (size_t position = 0; position < ids.size(); ++position) {
      if (is_layer_parameter(op, position)) continue;
      const auto* list = at(ids[position]).content_as_ValueList();
      for (const int64_t id : list != nullptr ? members_of(*list) : std::vector{ids[position]})
        data_operands_.insert(unpacked(id));
    }
  }

  std::vector<int64_t> operands_of(const std::vector<int64_t>& results, std::set<int64_t>& seen) {
    std::vector<int64_t> found;
    for (const int64_t result : results) {
      for (const int64_t operand : operands_[result]) {
        const auto* list = at(operand).content_as_ValueList();
        for (const int64_t id : list != nullptr ? members_of(*list) : std::vector{operand}) {
          if (seen.insert(unpacked(id)).second) found.push_back(unpacked(id));
        }
      }
    }
    return found;
  }

  const VulkanBlob& blob_;
  const vk::Graph& graph_;
  Builder& builder_;
  bool is_static_, is_alone_;
  // All by the blob's ids of values.
  std::map<int64_t, Argument> defined_, updates_;
  std::map<int64_t, Reference> weights_;
  std::map<int64_t, int64_t> prepacked_;
  std::map<int64_t, std::vector<int64_t>> operands_;
  std::set<int64_t> caches_;
  /// What some call reads as other than a layer's parameter.
  std::set<int64_t> data_operands_;
};

VulkanBlob::VulkanBlob(const Storage& blob, NamedData named) : named_(std::move(named)) {
  // The header has four zero bytes, its tag, its length in two bytes, and the places of the tables and the constants.
  const std::span<const std::byte> bytes = blob.bytes;
  if (!has_tag(bytes, 4, "VH00")) damaged("a Vulkan delegate has no header");
  const auto tables = part_of(bytes, number_at<uint32_t>(bytes, 10), number_at<uint32_t>(bytes, 14));
  constants_ = {part_of(bytes, number_at<uint32_t>(bytes, 18), number_at<uint64_t>(bytes, 22)), blob.owner};
  if (!has_tag(tables, 4, "VK00"))
    fail(ErrorKind::unsupported, "its Vulkan delegate is not of the version VK00; update Pumice");
  const Verified<vk::Graph> graph(tables);
  tables_ = graph.owner_or(blob.owner);
  graph_ = &*graph;
  for (int64_t id = 0; id < count_of(graph_->values()); ++id) {
    const vk::Value& value = table_at(graph_->values(), id);
    const vk::Tensor* tensor = value.content_as_Tensor();
    if (tensor != nullptr && dtype_of(tensor->dtype()) == DType::f16 && staged_dtype(*tensor) == DType::f32)
      is_half_ = true;
    if (value.content_type() == vk::Content_SymInt) has_integers_ = true;
  }
}

size_t VulkanBlob::input_count() const { return count_of(graph_->inputs()); }

unstable::Signature VulkanBlob::signature() const {
  const auto operands = [&](const std::vector<int64_t>& ids) {
    std::vector<unstable::Signature::Operand> found;
    for (const int64_t id : ids) {
      const vk::Tensor* tensor = table_at(graph_->values(), id).content_as_Tensor();
      found.push_back({tensor != nullptr ? std::optional(computed_dtype(*tensor)) : std::nullopt});
    }
    return found;
  };
  return {operands(numbers_of(graph_->inputs())), operands(numbers_of(graph_->outputs()))};
}

std::vector<Argument> VulkanBlob::read(Builder& builder, const std::vector<Argument>& inputs, size_t output_count,
                                       bool is_static) const {
  return Reader(*this, builder, is_static && !has_integers_, false).read(inputs, output_count);
}

Method VulkanBlob::read_alone(const unstable::Signature& signature) const {
  Builder builder;
  Method method{.is_half = is_half_};
  std::vector<Argument> inputs;
  for (const int64_t id : numbers_of(graph_->inputs())) {
    const auto& [dtype, is_dynamic] = signature.inputs.at(inputs.size());
    const vk::Tensor* tensor = table_at(graph_->values(), id).content_as_Tensor();
    const std::string name = fmt::format("input{}", inputs.size());
    // ExecuTorch 1.0 passes an integer as a tensor of one element.
    const std::vector<int64_t> sizes = tensor != nullptr ? numbers_of(tensor->sizes()) : std::vector<int64_t>{1};
    const Reference input = dtype ? builder.declare_tensor(*dtype, sizes) : builder.declare_symbol(name, 0, 1);
    if (dtype && is_dynamic) method.bounded_inputs.push_back(input);
    builder.program.inputs.push_back({name, inputs.emplace_back(Argument{input})});
  }
  const bool is_static = method.bounded_inputs.empty() && !has_integers_;
  for (const Argument& made : Reader(*this, builder, is_static, true).read(inputs, signature.outputs.size())) {
    const std::optional<DType> dtype = signature.outputs[builder.program.outputs.size()].dtype;
    const Argument output{dtype ? builder.declare_tensor(*dtype, std::nullopt) : builder.declare_number()};
    builder.call(convert_op, {made}, {output});
    builder.program.outputs.push_back(output);
  }
  method.program = std::move(builder.program);
  return method;
}

}  // namespace pumice::formats::executorch
