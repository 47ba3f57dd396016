#include "aten/executorch/calls.h"

#include <algorithm>
#include <set>

#include "aten/calls/signature.h"
#include "formats/executorch/builder.h"

namespace pumice::aten::executorch {
namespace {

using formats::Argument;
using formats::Block;
using formats::Call;
using formats::Reference;
using formats::executorch::convert_op;
using List = std::vector<Argument>;
using BlockPointer = std::shared_ptr<const Block>;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_tensor_option(std::string_view name) { return is_among(name, {"dtype", "layout", "device", "pin_memory"}); }

/// "add" as "operator.add", for ExecuTorch's arithmetic on sizes.
std::string python_function(const std::string& name) {
  if (is_among(name, {"ceil", "floor", "trunc"})) return "math." + name;
  if (name == "round") return "builtins.round";
  return (name.starts_with("sym_") ? "torch." : "operator.") + name;
}

/// PyTorch names the `out=` overloads that it generates after the functional ones.
std::string functional_overload(const std::string& op) {
  if (op.starts_with("quantized_decomposed.") && op.ends_with(".Tensor_out"))
    return op.substr(0, op.size() - 10) + "tensor";
  if (op.ends_with(".out")) return op.substr(0, op.size() - 3) + "default";
  return op.ends_with("_out") ? op.substr(0, op.size() - 4) : op;
}

class Respelling {
 public:
  explicit Respelling(formats::Program& program) : program_(program), used_(formats::values_read(program)) {}

  std::vector<Call> respell(const std::vector<Call>& calls) {
    std::vector<Call> done;
    for (Call call : calls) {
      for (Argument& argument : call.arguments) {
        if (const auto* block = argument.as<BlockPointer>())
          argument = {std::make_shared<const Block>(Block{{}, respell((*block)->calls), (*block)->results})};
      }
      // A part that Pumice's own partitioner left is a .pt2 file, which is spelled right already.
      const bool has_names = !call.names.empty() && !call.names[0].empty();
      if (!has_names) rename(call);
      if (has_names || call.op == convert_op) {
        done.push_back(std::move(call));
      } else {
        add_converted(std::move(call), done);
      }
    }
    return done;
  }

 private:
  static void keep_arguments(Call& call, std::string op, size_t count) {
    call.op = std::move(op);
    call.arguments.resize(count);
    call.names.resize(count);
  }

  static void rename(Call& call) {
    const size_t first_dot = call.op.find('.');
    const size_t last_dot = call.op.rfind('.');
    if (first_dot == last_dot) return;
    const std::string space = call.op.substr(0, first_dot);
    const std::string name = call.op.substr(first_dot + 1, last_dot - first_dot - 1);
    if (name == "et_view") return keep_arguments(call, "aten.view_copy.default", 2);
    if (name == "_empty_dim_order") return keep_arguments(call, "aten.zeros.default", 1);
    if (is_among(name, {"_h2d_copy", "_d2h_copy", "_to_dim_order_copy", "_clone_dim_order", "_to_copy", "prepack"}))
      return keep_arguments(call, convert_op, 1);
    if (name == "sym_size") call.op = "aten.sym_size.int";
    if (space == "executorch_prim") call.op = python_function(name);
    // These have no schema in PyTorch, so their lowerings go by position.
    const bool is_own = space == "quantized_decomposed" &&
                        (name == "add" || name.starts_with("embedding_") || name.starts_with("mixed_"));
    if (space == "et_vk" || space == "llama" || is_own) call.op = space + "." + name;
    if (name == "slice_copy" && call.arguments.size() > 2 && call.arguments[2].as<Reference>() != nullptr)
      call.op = "executorch.slice";
  }

  std::optional<DType> dtype_of(const Argument& value) const {
    const auto* reference = value.as<Reference>();
    return reference != nullptr ? program_.values.at(reference->id).dtype : std::nullopt;
  }

  /// Files give a dtype as a number or not at all, so the result's is taken.
  void name_arguments(Call& call) const {
    std::optional<std::vector<Parameter>> parameters = find_signature(call.op);
    if (!parameters && (parameters = find_signature(functional_overload(call.op))))
      call.op = functional_overload(call.op);
    if (!parameters) return;
    const auto taken = std::ranges::count(*parameters, false, &Parameter::is_out);
    const bool lacks_options = std::ssize(call.arguments) < taken;
    const std::optional<DType> dtype = call.results.empty() ? std::nullopt : dtype_of(call.results[0]);
    const List given = std::move(call.arguments);
    call.arguments.clear();
    call.names.clear();
    size_t next = 0;
    for (const Parameter& parameter : *parameters) {
      const bool is_option = is_tensor_option(parameter.name);
      const bool is_given = !parameter.is_out && !(lacks_options && is_option) && next < given.size();
      if (!is_given && !is_option && !parameter.is_out) continue;
      Argument argument = is_given ? given[next++] : Argument();
      const bool is_unsigned = argument.as<int64_t>() != nullptr && *argument.as<int64_t>() == 0;
      if (is_option || parameter.name == "memory_format" || parameter.name.ends_with("dtype")) argument = {};
      if (call.op.find("choose_qparams") != std::string::npos) {
        // These name the dtype of what will be quantized, which is no result.
        if (is_among(parameter.name, {"dtype", "target_dtype"})) argument = {is_unsigned ? DType::u8 : DType::i8};
      } else if (is_among(parameter.name, {"dtype", "out_dtype", "output_dtype"}) && dtype) {
        argument = {*dtype};
      }
      call.arguments.push_back(std::move(argument));
      call.names.emplace_back(parameter.name);
    }
    for (; next < given.size(); ++next) {
      call.arguments.push_back(given[next]);
      call.names.emplace_back("unknown");
    }
  }

  /// Puts a reference without a declaration in the place of each tensor that is used, and None in that of the rest.
  void redirect(Argument& result, std::vector<Call>& conversions) {
    if (auto* list = std::get_if<List>(&result.value)) {
      for (Argument& item : *list) redirect(item, conversions);
    }
    const auto* reference = result.as<Reference>();
    if (reference == nullptr || !program_.values.at(reference->id).dtype) return;
    if (!used_.contains(reference->id)) {
      result = {};
      return;
    }
    const Argument raw{Reference{program_.values.size()}};
    program_.values.emplace_back();
    conversions.push_back({convert_op, {raw}, {""}, {result}});
    result = raw;
  }

  void add_converted(Call call, std::vector<Call>& done) {
    std::vector<Call> after;
    if (call.op == "et_vk.conv_with_clamp") split_off_clamp(call, after);
    name_arguments(call);
    std::vector<Call> conversions;
    for (Argument& result : (after.empty() ? call : after.back()).results) redirect(result, conversions);
    done.push_back(std::move(call));
    done.insert(done.end(), after.begin(), after.end());
    done.insert(done.end(), conversions.begin(), conversions.end());
  }

  void split_off_clamp(Call& call, std::vector<Call>& after) {
    constexpr size_t convolution_arguments = 9;
    call.arguments.resize(convolution_arguments + 2);
    const Argument convolved{Reference{program_.values.size()}};
    program_.values.emplace_back();
    after.push_back({"aten.clamp.default",
                     {convolved, call.arguments[convolution_arguments], call.arguments[convolution_arguments + 1]},
                     {"self", "min", "max"},
                     call.results});
    keep_arguments(call, "aten.convolution.default", convolution_arguments);
    call.results = {convolved};
  }

  formats::Program& program_;
  std::set<size_t> used_;
};

}  // namespace

void respell_calls(formats::Program& program) { program.calls = Respelling(program).respell(program.calls); }

}  // namespace pumice::aten::executorch
