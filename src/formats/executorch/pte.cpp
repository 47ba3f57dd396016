#include "formats/executorch/pte.h"

#include <algorithm>
#include <utility>

#include "formats/executorch/buffers.h"
#include "formats/executorch/pumice_blob.h"
#include "formats/executorch/shared_buffers.h"
#include "formats/executorch/values.h"
#include "formats/executorch/vulkan_blob.h"
#include "formats/executorch/xnnpack_blob.h"
#include "formats/foreign.h"
#include "formats/pt2.h"
#include "front_ends.h"

namespace pumice::formats::executorch {
namespace {

/// "aten::add" and "out" as "aten.add.out".
std::string op_name(const pte::Operator& op) {
  std::string name = text_of(op.name());
  if (const size_t colons = name.find("::"); colons != std::string::npos) name.replace(colons, 2, ".");
  const std::string overload = text_of(op.overload());
  return name + "." + (overload.empty() ? "default" : overload);
}

class MethodReader {
 public:
  MethodReader(const Container& container, const pte::Method& method)
      : container_(container), method_(method), values_(container, method, builder_) {}

  Method read() {
    Method result;
    result.sharing = define_shared_buffers();
    for (const int64_t index : numbers_of(method_.inputs())) {
      if (values_.define_input(index))
        result.bounded_inputs.push_back(*builder_.program.inputs.back().value.as<Reference>());
    }
    read_instructions(0, count_of(instructions()), 0);
    for (const int64_t index : numbers_of(method_.outputs())) {
      if (!is_constant_slot(values_.at(index))) builder_.program.outputs.push_back(values_.read(index));
    }
    values_.update_buffers();
    require_no_copied_buffer(builder_.holdings);
    if (result.sharing) result.sharing->holdings = std::move(builder_.holdings);
    if (const pte::Structures* nesting = method_.structures()) {
      builder_.program.input_structure =
          structure_of(text_of(nesting->inputs()), constants_among(method_.inputs()), true);
      builder_.program.output_structure =
          structure_of(text_of(nesting->outputs()), constants_among(method_.outputs()), false);
    }
    result.program = std::move(builder_.program);
    result.is_half = is_half_;
    return result;
  }

 private:
  /// Those of all methods, whether or not this one uses them.
  std::optional<Sharing> define_shared_buffers() {
    const auto planned = find_shared_buffers(container_, method_);
    if (!planned) return std::nullopt;
    for (const pte::Tensor* buffer : *planned) values_.define_shared_buffer(*buffer);
    for (int64_t m = 0; m < count_of(container_.root().methods()); ++m) {
      const auto* delegates = table_at(container_.root().methods(), m).delegates();
      for (int64_t d = 0; d < count_of(delegates); ++d) {
        if (const pte::Delegate& delegate = table_at(delegates, d); text_of(delegate.backend()) == "PumiceBackend")
          share_buffers_of(read_pumice_blob(container_.blob(delegate)).program, builder_);
      }
    }
    return Sharing{text_of(method_.name()), builder_.program.weights.size()};
  }

  /// A number stands for each of the others.
  std::vector<Argument> constants_among(const flatbuffers::Vector<int32_t>* indices) {
    std::vector<Argument> leaves;
    for (const int64_t index : numbers_of(indices))
      leaves.push_back(is_constant_slot(values_.at(index)) ? values_.read(index) : Argument{index});
    return leaves;
  }

  const flatbuffers::Vector<flatbuffers::Offset<pte::Instruction>>* instructions() const {
    if (count_of(method_.chains()) != 1) damaged("a method has no single chain of instructions");
    return table_at(method_.chains(), 0).instructions();
  }

  void read_instructions(int64_t position, int64_t end, int depth) {
    constexpr int64_t most_unrolled = 1 << 16;
    while (position < end) {
      if (++steps_ > count_of(instructions()) + most_unrolled) refuse_loop();
      const pte::Instruction& instruction = table_at(instructions(), position++);
      if (const auto* kernel = instruction.action_as_KernelCall()) {
        read_kernel_call(*kernel);
      } else if (const auto* delegate = instruction.action_as_DelegateCall()) {
        read_delegate_call(*delegate);
      } else if (const auto* move = instruction.action_as_Move()) {
        values_.write(move->target(), values_.read(move->source()));
        moved_.push_back(move->target());
      } else if (const auto* jump = instruction.action_as_JumpIfFalse()) {
        position =
            jump->destination() < position ? after_round(*jump, position) : read_branches(*jump, position, end, depth);
      } else if (instruction.action_type() != pte::Action_Free) {
        damaged("an instruction is of no known kind");
      }
    }
  }

  [[noreturn]] static void refuse_loop() {
    fail(ErrorKind::unsupported,
         "it has a loop (`map`, `scan` or `while_loop`) that is very long or whose length varies; export it with a "
         "fixed "
         "length, or without the loop");
  }

  /// Loops are unrolled, so their counters must be known.
  int64_t after_round(const pte::JumpIfFalse& jump, int64_t next) {
    const Argument is_done = values_.read(jump.condition());
    if (is_done.as<bool>() == nullptr) refuse_loop();
    return *is_done.as<bool>() ? next : jump.destination();
  }

  /// The result of arithmetic on a loop's counter.
  std::optional<Argument> counted(const std::string& op, const std::vector<int64_t>& indices) {
    if (indices.size() != 2 || (op != "aten.sym_size.int" && !op.starts_with("executorch_prim."))) return std::nullopt;
    const Argument first = values_.read(indices[0]);
    const Argument second = values_.read(indices[1]);
    const auto small = [](const int64_t* number) { return number != nullptr && *number >= 0 && *number <= INT32_MAX; };
    const auto* a = first.as<int64_t>();
    const auto* b = second.as<int64_t>();
    if (!small(b)) return std::nullopt;
    if (const auto* tensor = values_.at(indices[0]).content_as_Tensor();
        tensor != nullptr && op == "aten.sym_size.int") {
      const std::vector<int64_t> sizes = numbers_of(tensor->sizes());
      return tensor->is_dynamic() == 0 && *b < std::ssize(sizes) ? std::optional(Argument{sizes[*b]}) : std::nullopt;
    }
    if (small(a) && op == "executorch_prim.add.Scalar") return Argument{*a + *b};
    if (small(a) && op == "executorch_prim.sub.Scalar") return Argument{*a - *b};
    if (small(a) && op == "executorch_prim.eq.Scalar") return Argument{*a == *b};
    return std::nullopt;
  }

  /// (whole, row, counter): a round of a loop gives its row of the result.
  void read_row(const std::vector<int64_t>& indices) {
    if (indices.size() != 3) damaged("a loop's result has bad arguments");
    const std::vector<int64_t> sizes = numbers_of(required(values_.at(indices[0]).content_as_Tensor()).sizes());
    const Argument counter = values_.read(indices[2]);
    std::vector<Argument>& rows = rows_[indices[0]];
    if (sizes.empty() || counter.as<int64_t>() == nullptr || *counter.as<int64_t>() != std::ssize(rows)) refuse_loop();
    rows.push_back(values_.read(indices[1]));
    if (std::ssize(rows) < sizes[0]) return;
    builder_.call("aten.stack.default", {{std::exchange(rows, {})}, {int64_t{0}}}, {values_.define(indices[0])});
  }

  /// A `cond` is a jump over its first branch, which ends in a jump over the second. Returns where both end.
  int64_t read_branches(const pte::JumpIfFalse& jump, int64_t first, int64_t limit, int depth) {
    constexpr int deepest = 32;
    const int64_t second = jump.destination();
    const bool is_forward = second > first && second <= limit && depth < deepest;
    const auto* exit = is_forward ? table_at(instructions(), second - 1).action_as_JumpIfFalse() : nullptr;
    if (exit == nullptr || exit->destination() < second || exit->destination() > limit) refuse_loop();
    const Argument condition = values_.read(jump.condition());
    std::vector<int64_t> targets;
    const Argument if_true = read_branch(first, second - 1, depth, targets);
    const Argument if_false = read_branch(second, exit->destination(), depth, targets);
    std::vector<Argument> results;
    results.reserve(targets.size());
    for (const int64_t target : targets) results.push_back(values_.define(target));
    builder_.call("higher_order.cond", {condition, if_true, if_false, {std::vector<Argument>()}}, results);
    return exit->destination();
  }

  /// A branch hands over its results by moving them to `targets`.
  Argument read_branch(int64_t begin, int64_t end, int depth, std::vector<int64_t>& targets) {
    const Values::Written before = values_.written;
    std::vector<Call> outer_calls = std::exchange(builder_.program.calls, {});
    std::vector<int64_t> outer_moves = std::exchange(moved_, {});
    read_instructions(begin, end, depth + 1);
    targets = std::exchange(moved_, std::move(outer_moves));
    auto block = std::make_shared<Block>();
    for (const int64_t target : targets) block->results.push_back(values_.read(target));
    block->calls = std::exchange(builder_.program.calls, std::move(outer_calls));
    values_.written = before;
    return {std::shared_ptr<const Block>(block)};
  }

  /// The last of a call's indices is what it returns. An `out=` overload has the same just before that, one by one.
  std::vector<int64_t> take_outs(std::vector<int64_t>& indices, int64_t returned) const {
    std::vector<int64_t> outs{returned};
    if (const auto* list = values_.at(returned).content_as_TensorList()) {
      outs = numbers_of(list->indices());
      const auto* given = indices.empty() ? nullptr : values_.at(indices.back()).content_as_TensorList();
      if (given != nullptr && numbers_of(given->indices()) == outs) outs = {indices.back()};
    }
    if (outs.size() > indices.size() || !std::equal(outs.rbegin(), outs.rend(), indices.rbegin())) return {returned};
    indices.resize(indices.size() - outs.size());
    return outs;
  }

  void read_kernel_call(const pte::KernelCall& call) {
    std::string op = op_name(table_at(method_.operators(), call.op()));
    std::vector<int64_t> indices = numbers_of(call.arguments());
    if (indices.empty()) damaged("a call has no result");
    if (op == "executorch_prim.et_copy_index.tensor") return read_row(indices);
    const int64_t returned = indices.back();
    indices.pop_back();
    if (const std::optional<Argument> known = counted(op, indices)) return values_.write(returned, *known);
    const size_t dot = op.rfind('.');
    const bool is_in_place = dot > 1 && op[dot - 1] == '_' && op[dot - 2] != '_' && !indices.empty();
    const std::vector<int64_t> outs = is_in_place ? std::vector{indices[0]} : take_outs(indices, returned);
    if (is_in_place) op.erase(dot - 1, 1);
    std::vector<Argument> arguments;
    std::vector<Argument> results;
    for (const int64_t index : indices) arguments.push_back(values_.read(index));
    for (const int64_t index : outs) results.push_back(values_.define(index, op == "executorch_prim.et_view.default"));
    if (is_in_place) values_.write(returned, results[0]);
    builder_.call(op, std::move(arguments), std::move(results));
  }

  /// XNNPACK sees a tensor's dimensions in their order in memory.
  void read_xnnpack_call(const pte::Delegate& delegate, const std::vector<int64_t>& indices) {
    const auto order_at = [&](size_t position) {
      if (position >= indices.size()) damaged("a delegate is called with too few arguments");
      const pte::Tensor& tensor = required(values_.at(indices[position]).content_as_Tensor());
      return checked_order(numbers_of(tensor.dim_order()), count_of(tensor.sizes()));
    };
    const auto arranged = [&](const Argument& tensor, const std::vector<int64_t>& order,
                              const std::vector<int64_t>& sizes) {
      if (order.empty()) return builder_.call("aten.view_copy.default", {tensor, list_of<int64_t>(sizes)});
      if (std::ranges::is_sorted(order)) return tensor;
      return builder_.call("aten.permute_copy.default", {tensor, list_of<int64_t>(order)});
    };
    const auto input = [&](size_t position) {
      const std::vector<int64_t> order = order_at(position);
      return arranged(values_.read(indices[position]), order, {1});
    };
    const auto named = [&](const std::string& key) { return container_.named(key); };
    for (const auto& [position, output] : read_xnnpack_blob(container_.blob(delegate), named, builder_, input)) {
      const std::vector<int64_t> order = order_at(position);
      std::vector<int64_t> inverse(order.size());
      for (int64_t d = 0; d < std::ssize(order); ++d) inverse[order[d]] = d;
      const Argument result = arranged(output, inverse, {});
      builder_.call(convert_op, {result}, {values_.define(indices[position])});
    }
  }

  void read_delegate_call(const pte::DelegateCall& call) {
    const pte::Delegate& delegate = table_at(method_.delegates(), call.delegate());
    const std::string backend = text_of(delegate.backend());
    const std::vector<int64_t> indices = numbers_of(call.arguments());
    if (backend == "XnnpackBackend") {
      if constexpr (!reads_xnnpack)
        refuse_left_out("XNNPACK delegates", "PUMICE_READS_XNNPACK");
      else
        return read_xnnpack_call(delegate, indices);
    }
    std::vector<Argument> inputs;
    std::vector<Argument> outputs;
    const auto read_inputs = [&](size_t count) {
      if (indices.size() < count) damaged("a delegate is called with too few arguments");
      while (inputs.size() < count) inputs.push_back(values_.read(indices[inputs.size()]));
    };
    if (backend == "VulkanBackend") {
      const VulkanBlob blob(container_.blob(delegate), [&](const std::string& key) { return container_.named(key); });
      read_inputs(blob.input_count());
      outputs = blob.read(builder_, inputs, indices.size() - inputs.size(), is_static());
      is_half_ = is_half_ || blob.is_half();
    } else if (backend == "PumiceBackend") {
      Method part = read_pumice_blob(container_.blob(delegate));
      read_inputs(part.program.inputs.size());
      outputs = merge(builder_, std::move(part.program), inputs);
      is_half_ = is_half_ || part.is_half;
    } else {
      fail(
          ErrorKind::unsupported,
          "a part of it was lowered for {}, which runs only inside ExecuTorch; export it again with no partitioner, or "
          "with the XNNPACK, Vulkan or Pumice partitioner, or save it with torch.export.save",
          backend);
    }
    if (inputs.size() + outputs.size() != indices.size()) damaged("a delegate is called with too many arguments");
    for (size_t i = 0; i < outputs.size(); ++i)
      builder_.call(convert_op, {outputs[i]}, {values_.define(indices[inputs.size() + i])});
  }

  bool is_static() {
    for (; static_values_ < count_of(method_.values()); ++static_values_) {
      const pte::Tensor* tensor = values_.at(static_values_).content_as_Tensor();
      if (tensor != nullptr && tensor->is_dynamic() != 0) return false;
    }
    return true;
  }

  const Container& container_;
  const pte::Method& method_;
  Builder builder_;
  Values values_;
  std::vector<int64_t> moved_;
  std::map<int64_t, std::vector<Argument>> rows_;
  int64_t steps_ = 0;
  /// How many values, from the first, are known not to be dynamic.
  int64_t static_values_ = 0;
  bool is_half_ = false;
};

}  // namespace

bool is_pte(std::span<const std::byte> bytes) { return has_tag(bytes, 4, "ET12"); }

std::vector<std::string> method_names(const std::shared_ptr<const MappedFile>& file) {
  const Container container(file, {});
  std::vector<std::string> names;
  for (int64_t i = 0; i < count_of(container.root().methods()); ++i)
    names.push_back(text_of(table_at(container.root().methods(), i).name()));
  return names;
}

Method read_pte(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  const Container container(file, data_files);
  return MethodReader(container, container.method(name)).read();
}

unstable::MethodSlots read_slots(const std::shared_ptr<const MappedFile>& file, const std::string& name) {
  const Container container(file, {});
  const pte::Method& method = container.method(name);
  const auto slots = [&](const flatbuffers::Vector<int32_t>* indices) {
    std::vector<unstable::Slot> found;
    for (const int64_t index : numbers_of(indices)) {
      const pte::Value& value = table_at(method.values(), index);
      const pte::Tensor* tensor = value.content_as_Tensor();
      found.push_back({is_constant_slot(value)});
      if (const auto* real = value.content_as_Double()) found.back().number = real->value();
      if (const auto* truth = value.content_as_Bool()) found.back().number = truth->value() ? 1 : 0;
      if (tensor == nullptr) continue;
      for (const int64_t axis : checked_order(numbers_of(tensor->dim_order()), count_of(tensor->sizes())))
        found.back().order.push_back(static_cast<int>(axis));
    }
    return found;
  };
  return {text_of(method.name()), slots(method.inputs()), slots(method.outputs())};
}

}  // namespace pumice::formats::executorch
