#include "aten/interpreter.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "aten/calls/foreach.h"
#include "aten/calls/signature.h"
#include "aten/invoke.h"
#include "aten/size_names.h"
#include "base/printable.h"

namespace pumice::aten {
namespace {

constexpr const char* no_such_op = "no such op in Pumice";

/// A call reads the result of one that was refused, so it cannot be tried.
struct MissingOperand : std::exception {};

/// "add" for "add_", and "__and__" for "__iand__".
std::string functional_name(const std::string& name) {
  if (name.starts_with("__i")) return "__" + name.substr(3);
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

/// Whether `run_decompositions()` turns this op, which has no lowering, into ops that have one.
bool is_decomposable(const std::string& op) {
  static constexpr auto names = std::to_array<std::string_view>({
#include "aten/calls/decomposable.inc"
  });
  return std::ranges::find(names, functional_name(without_overload(op))) != names.end();
}

/// PyTorch 2.9 and 2.11 declare an LSTM's final state with one dimension too many, and infer later shapes from that.
bool has_misdeclared_state(const std::string& name, const std::vector<const formats::Declaration*>& results) {
  return name == "lstm" && std::ranges::any_of(results, [](const formats::Declaration* result) {
           return result != nullptr && result->typical && result->typical->sizes.size() == 4;
         });
}

bool is_same_literal(const formats::Argument& a, const formats::Argument& b) {
  const auto same = [&]<class T>(const T* left) {
    return left != nullptr && b.as<T>() != nullptr && *left == *b.as<T>();
  };
  return same(a.as<bool>()) || same(a.as<int64_t>()) || same(a.as<double>()) || same(a.as<std::string>());
}

const formats::Argument* find_argument(const formats::Call& source, std::string_view name, size_t position) {
  const auto found = std::ranges::find(source.names, name);
  if (found != source.names.end()) return &source.arguments.at(found - source.names.begin());
  return position < source.names.size() && source.names[position].empty() ? &source.arguments.at(position) : nullptr;
}

void require_all_read(Call& call) {
  // Where and how PyTorch would store a result changes none of its elements.
  call.ignore({"device", "pin_memory", "non_blocking", "memory_format"});
  if (call.has("layout")) call.item("layout");
  for (const Call::Argument& argument : call.arguments()) {
    if (argument.is_pending && !argument.is_out) refuse("the argument '{}'", argument.name);
  }
}

Item write_in_place(const Item& target, const Item& result) {
  // Ops such as `unsqueeze_` change no element.
  if (result.handle()->shares_memory_with(*target.handle())) return result;
  target.handle()->write(result.tensor());
  return target;
}

Item write_out_arguments(Call& call, const Item& result) {
  Item::List written;
  for (const Call::Argument& argument : call.arguments()) {
    if (!argument.is_out) continue;
    const Value value = (result.as<Item::List>() != nullptr ? result.list().at(written.size()) : result).tensor();
    const Value old = argument.item.tensor();
    const bool is_resized = old.shape() != value.shape() && is_static(old.shape());
    if (!is_resized) argument.item.handle()->write(value);
    written.push_back(is_resized ? Item(cast(value, old.dtype())) : argument.item);
  }
  if (written.empty()) return result;
  return written.size() == 1 ? written[0] : Item(written);
}

}  // namespace

Interpreter::Interpreter(const formats::Program& program, GraphState& graph_state)
    : program_(program), graph_state_(graph_state), values_(program.values.size()) {
  graph_state.run_block = [this](const formats::Block& block, const Item::List& arguments) {
    return run_block(block, arguments);
  };
}

void Interpreter::define(formats::Reference value, Item item) {
  if (const auto* tensor = item.as<Item::Handle>(); tensor != nullptr && (*tensor)->declared == nullptr) {
    (*tensor)->declared = &program_.values.at(value.id);
  }
  values_.at(value.id) = std::move(item);
}

Item Interpreter::evaluate(const formats::Argument& argument) {
  if (const auto* reference = argument.as<formats::Reference>()) {
    const std::optional<Item>& value = values_.at(reference->id);
    if (!value) throw MissingOperand();
    return *value;
  }
  if (const auto* number = argument.as<formats::ComplexNumber>()) {
    const auto part = [&](double value) { return fill(graph_state_.graph, value, DType::f32); };
    return Scalar::of_element(complex(part(number->real), part(number->imag)));
  }
  if (const auto* elements = argument.as<std::vector<formats::Argument>>()) {
    Item::List items;
    for (const formats::Argument& element : *elements) items.push_back(evaluate(element));
    return items;
  }
  return literal_item(argument);
}

std::vector<Call::Argument> Interpreter::bind(const formats::Call& source) {
  std::vector<Call::Argument> bound;
  // Python's own functions and the ops that take graphs have no schema; their lowerings go by position.
  if (std::ranges::count(source.op, '.') < 2) {
    for (const formats::Argument& argument : source.arguments) bound.push_back({"", evaluate(argument)});
    return bound;
  }
  const std::optional<std::vector<Parameter>> parameters = find_signature(source.op);
  if (!parameters) refuse("no such overload in Pumice");
  size_t used = 0;
  for (const Parameter& parameter : *parameters) {
    const formats::Argument* given = find_argument(source, parameter.name, bound.size());
    const bool is_required = parameter.default_text.empty();
    if (given == nullptr && is_required) refuse("a call without the argument '{}'", parameter.name);
    const formats::Argument fallback = is_required ? formats::Argument() : parse_default(parameter.default_text);
    const bool matters =
        given != nullptr && given->as<std::monostate>() == nullptr && !is_same_literal(*given, fallback);
    const Item item = evaluate(given != nullptr ? *given : fallback);
    // ExecuTorch's files name `out=` overloads, whose outs their reader leaves None.
    if (!parameter.is_out || !item.is_none()) bound.push_back({parameter.name, item, parameter.is_out, matters});
    used += given != nullptr ? 1 : 0;
  }
  if (used != source.arguments.size()) refuse("an argument that is newer than Pumice");
  return bound;
}

/// The export leaves autocast's casts out, but they show in the dtype that it declares for the result.
Item Interpreter::lower_under_autocast(Lower lowering, Call& call) {
  const formats::Declaration* declared = call.declared_result();
  if (declared == nullptr || !declared->dtype || !is_float(*declared->dtype)) return lowering(call);
  const DType wanted = narrowed(*declared->dtype);
  try {
    Item result = lowering(call);
    if (result.as<Item::Handle>() == nullptr || result.tensor().dtype() == wanted) return result;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fault that the casts do not mend is thrown again below.
  }
  for (Call::Argument& argument : call.arguments()) {
    const auto cast_float = [&](Item& item) {
      if (item.as<Item::Handle>() != nullptr && is_float(item.tensor().dtype())) item = cast(item.tensor(), wanted);
    };
    cast_float(argument.item);
    if (auto* list = std::get_if<Item::List>(&argument.item.content)) std::ranges::for_each(*list, cast_float);
  }
  return lowering(call);
}

void Interpreter::lower(const formats::Call& source) {
  if (const std::optional<std::vector<formats::Call>> parts = expand_foreach(source)) {
    for (const formats::Call& part : *parts) lower(part);
    return;
  }
  const std::string written_name = without_overload(source.op);
  const bool is_in_place = find_lowering(written_name) == nullptr;
  const std::string name = is_in_place ? functional_name(written_name) : written_name;
  const Lower lowering = find_lowering(name);
  if (lowering == nullptr) refuse("{}", no_such_op);

  graph_state_.graph.current_origin = printable(source.module.empty() ? written_name : source.module);
  std::vector<const formats::Declaration*> declared;
  for (const formats::Argument& result : source.results) {
    const auto* reference = result.as<formats::Reference>();
    declared.push_back(reference != nullptr ? &program_.values.at(reference->id) : nullptr);
  }
  Call call(graph_state_, name, bind(source), declared);
  const bool may_be_misdeclared =
      has_misdeclared_state(name, declared) ||
      std::ranges::any_of(call.arguments(), [&](const Call::Argument& given) { return is_misdeclared(given.item); });
  const bool is_autocast = graph_state_.in_autocast && !is_in_place;
  Item result = is_autocast ? lower_under_autocast(lowering, call) : lowering(call);
  require_all_read(call);
  result = is_in_place ? write_in_place(call.same(), result) : write_out_arguments(call, result);

  if (source.results.empty()) return;
  const bool is_tuple = source.results.size() > 1 || (declared[0] != nullptr && result.as<Item::List>() != nullptr);
  define_results(is_tuple ? formats::Argument{source.results} : source.results[0], result, may_be_misdeclared);
}

bool Interpreter::is_misdeclared(const Item& item) const {
  if (const auto* list = item.as<Item::List>())
    return std::ranges::any_of(*list, [&](const Item& element) { return is_misdeclared(element); });
  return item.as<Item::Handle>() != nullptr && is_corrected_.contains(item.handle()->declared);
}

void Interpreter::define_results(const formats::Argument& results, const Item& item, bool may_be_misdeclared) {
  if (const auto* reference = results.as<formats::Reference>()) {
    const formats::Declaration* declared = &program_.values.at(reference->id);
    if (item.as<Item::Handle>() != nullptr && (may_be_misdeclared || is_misdeclared(item)) &&
        declared->shape != item.tensor().shape()) {
      declared =
          &corrected_.emplace_back(formats::Declaration{declared->name, declared->dtype, declared->unusable_dtype});
      is_corrected_.insert(declared);
      if (item.handle()->declared == nullptr) item.handle()->declared = declared;
    }
    define(*reference, conformed(item, *declared));
  } else if (const auto* list = results.as<std::vector<formats::Argument>>()) {
    if (list->size() != item.list().size())
      refuse("{} results where the file has {}", item.list().size(), list->size());
    for (size_t i = 0; i < list->size(); ++i) define_results((*list)[i], item.list()[i], may_be_misdeclared);
  }
}

/// A result that differs from PyTorch's own in dtype or shape is refused, never passed on.
Item Interpreter::conformed(const Item& item, const formats::Declaration& declared) {
  if (const auto* number = item.as<Scalar>(); number != nullptr && number->node) {
    const bool is_bounded = declared.range.low > -Range::unbounded || declared.range.high < Range::unbounded;
    if (is_bounded) graph_state_.known_ranges.emplace(number->node->id, declared.range);
  }
  if (item.as<Item::Handle>() == nullptr) return item;
  if (!declared.unusable_dtype.empty()) refuse("a result with {}", declared.unusable_dtype);
  const Value value = item.tensor();
  if (declared.dtype && narrowed(*declared.dtype) != value.dtype()) {
    refuse("the result would be {}, but the file says {}", name_of(value.dtype()), name_of(*declared.dtype));
  }
  if (!declared.shape || *declared.shape == value.shape()) return item;
  const Shape& shape = *declared.shape;
  const std::string mismatch =
      with_size_names(graph_state_.graph, fmt::format("a result of the shape {} must have the exported shape {}",
                                                      to_string(value.shape()), to_string(shape)));
  if (std::ssize(shape) != value.rank()) refuse("{}", mismatch);
  // The exporter's simplifier knows more than the ranges say. Its forms are taken where that costs nothing.
  const bool is_view = value.node().is<op::View>();
  Shape simpler = value.shape();
  for (int d = 0; d < value.rank(); ++d) {
    // SymPy regroups float arithmetic, so its result may differ from Python's, which ours is.
    if (shape[d].has(AtomKind::formula) || (value.size(d).has(AtomKind::formula) && !shape[d].is_constant())) continue;
    graph_state_.require(is_equal(value.size(d), shape[d]), mismatch);
    if (shape[d].is_constant() || (is_view && !value.size(d).is_constant())) simpler[d] = shape[d];
  }
  if (simpler == value.shape()) return item;
  return std::make_shared<Alias>(item.handle(), [simpler](const Value& x) {
    return view(x, simpler, {.index = axes_of(simpler), .inverse = axes_of(x.shape())});
  });
}

void Interpreter::stand_in_for(const formats::Argument& results) {
  if (const auto* list = results.as<std::vector<formats::Argument>>()) {
    for (const formats::Argument& result : *list) stand_in_for(result);
  } else if (const auto* reference = results.as<formats::Reference>()) {
    const formats::Declaration& declared = program_.values.at(reference->id);
    if (declared.dtype && declared.shape)
      define(*reference, fill(graph_state_.graph, int64_t{1}, narrowed(*declared.dtype), *declared.shape));
  }
}

void Interpreter::run(const std::vector<formats::Call>& calls) {
  for (const formats::Call& call : calls) {
    if (unread_.contains(&call)) continue;
    std::string cause;
    try {
      lower(call);
      continue;
    } catch (const MissingOperand&) {
      if (refusals_.empty()) cause = "an operand that nothing defines";
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      // The graph's builders throw this kind, and know sizes by their ids alone.
      const bool has_ids = error.kind() == ErrorKind::invalid_argument;
      cause = has_ids ? with_size_names(graph_state_.graph, error.what()) : error.what();
    } catch (const std::bad_optional_access&) {
      cause = "arguments that do not fit the op";
    } catch (const std::logic_error&) {
      cause = "arguments that do not fit the op";
    }
    causes_[&call] = cause.empty() ? "it reads a value that Pumice cannot hold" : cause;
    if (!cause.empty()) {
      Refusal& refusal = refusals_[call.op + ": " + cause];
      if (refusal.count == 0) refusal = {0, call.op, call.module};
      ++refusal.count;
    }
    stand_in_for({call.results});
  }
}

Item::List Interpreter::run_block(const formats::Block& block, const Item::List& arguments) {
  if (arguments.size() != block.parameters.size())
    refuse("a graph that takes {} arguments, given {}", block.parameters.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const auto* parameter = block.parameters[i].as<formats::Reference>()) define(*parameter, arguments[i]);
  }
  run(block.calls);
  return evaluate({block.results}).list();
}

std::string Interpreter::refusal_of(const formats::Call& call) const {
  const auto found = causes_.find(&call);
  return found != causes_.end() ? found->second : "";
}

void Interpreter::report_refusals() const {
  if (refusals_.empty()) return;
  std::string lines, decomposable;
  bool needs_rewriting = false;
  for (const auto& [text, refusal] : refusals_) {
    lines += "\n  " + printable(text);
    if (refusal.count > 1) lines += fmt::format(" ({} calls)", refusal.count);
    if (!refusal.first_module.empty()) lines += fmt::format(" [in {}]", printable(refusal.first_module));
    if (text.ends_with(no_such_op) && is_decomposable(refusal.op)) {
      decomposable += (decomposable.empty() ? "" : ", ") + printable(refusal.op);
    } else {
      needs_rewriting = true;
    }
  }
  const std::string remedy =
      decomposable.empty()
          ? "Rewrite those parts of the model, or give a custom op a decomposition"
          : fmt::format("Export with `.run_decompositions()`, which breaks {} into ops that Pumice runs{}",
                        decomposable, needs_rewriting ? ", and rewrite the other parts" : "");
  throw OpsRefused(fmt::format("the model uses ops that Pumice cannot run:{}\n{}", lines, remedy));
}

}  // namespace pumice::aten
