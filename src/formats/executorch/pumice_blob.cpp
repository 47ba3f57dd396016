#include "formats/executorch/pumice_blob.h"

#include <algorithm>
#include <locale>
#include <map>
#include <set>

#include "formats/executorch/buffers.h"
#include "formats/pt2.h"

namespace pumice::formats::executorch {
namespace {

constexpr size_t header_size = 64;
constexpr uint32_t half_flag = 1;
constexpr const char* buffer_prefix = "b_";

bool is_updated(const Program& part, const Weight& weight) {
  return std::ranges::any_of(part.updates, [&](const Update& update) { return update.target.id == weight.value.id; });
}

void note_named_buffer(Builder& builder, Reference buffer, bool changes) {
  Holding& holding = builder.holdings.emplace_back(builder.holding_of(buffer));
  holding.changes = changes;
  holding.has_name = true;
}

void forget_dynamic_sizes(Declaration& value) {
  if (value.shape && !is_static(*value.shape)) value.shape.reset();
  if (!value.shape || (value.strides && !is_static(value.strides->steps))) value.strides.reset();
  if (value.strides && !value.strides->offset.is_constant()) value.strides.reset();
  value.number.reset();
}

/// The sizes and integers among the inputs. An integer that was read from a tensor gets a symbol here.
std::vector<Expr*> input_sizes(Program& program) {
  std::vector<Expr*> sizes;
  for (const Input& input : program.inputs) {
    if (input.value.as<Reference>() == nullptr) continue;
    Declaration& value = program.values[input.value.as<Reference>()->id];
    if (!value.dtype && !value.number) {
      const Range range{std::max<int64_t>(value.range.low, -INT32_MAX), std::min<int64_t>(value.range.high, INT32_MAX)};
      if (range.low > range.high) damaged("an integer input can have no value");
      value.number = Expr::symbol(static_cast<int>(program.symbols.size()), range);
      program.symbols.push_back({input.name, range, std::clamp<int64_t>(1, range.low, range.high)});
    }
    if (value.number) sizes.push_back(&*value.number);
    for (size_t d = 0; value.shape && d < value.shape->size(); ++d) sizes.push_back(&(*value.shape)[d]);
  }
  return sizes;
}

/// A part may be handed a size such as `n / 2` and never `n` itself. Such a size becomes a symbol of its own.
void make_sizes_solvable(Program& program) {
  const std::vector<Expr*> sizes = input_sizes(program);
  std::set<int> unsolved;
  for (int id = 0; id < std::ssize(program.symbols); ++id) unsolved.insert(id);
  for (const Expr* size : sizes) {
    if (size->terms().size() == 1 && size->terms()[0].atom->kind == AtomKind::symbol)
      unsolved.erase(size->terms()[0].atom->id);
  }
  if (unsolved.empty()) return;
  SymbolValues hints;
  for (const Symbol& symbol : program.symbols) hints.push_back(symbol.hint);
  for (const Expr* size : sizes) {
    const Expr old = *size;
    if (std::ranges::none_of(unsolved, [&](int id) { return old.has(AtomKind::symbol, id); })) continue;
    const Expr fresh = Expr::symbol(static_cast<int>(program.symbols.size()), old.range());
    program.symbols.push_back({fmt::format("size{}", program.symbols.size()), old.range(), old.evaluate(hints)});
    for (Expr* other : sizes) *other = *other == old ? fresh : *other;
  }
  std::set<size_t> inputs;
  for (const Input& input : program.inputs) {
    if (const auto* value = input.value.as<Reference>()) inputs.insert(value->id);
  }
  for (size_t id = 0; id < program.values.size(); ++id) {
    Declaration& value = program.values[id];
    if (!inputs.contains(id)) {
      forget_dynamic_sizes(value);
    } else if (value.shape) {
      value.strides = row_major_strides(*value.shape);
    }
  }
}

void renumber(Argument& argument, const std::vector<Argument>& places) {
  if (argument.as<std::shared_ptr<const Block>>() != nullptr) damaged("a delegate holds a nested graph");
  if (auto* list = std::get_if<std::vector<Argument>>(&argument.value)) {
    for (Argument& item : *list) renumber(item, places);
  } else if (const auto* reference = argument.as<Reference>()) {
    argument = places.at(reference->id);
  }
}

}  // namespace

Method read_pumice_blob(const Storage& blob) {
  if (!has_tag(blob.bytes, 0, "PMCE")) damaged("a Pumice delegate has no header");
  const auto version = number_at<uint32_t>(blob.bytes, 4);
  const auto flags = number_at<uint32_t>(blob.bytes, 8);
  if (version != 1 || (flags & ~half_flag) != 0)
    fail(ErrorKind::unsupported, "its delegate has version {} and flags {}; update Pumice", version, flags);
  const auto archive = std::make_shared<const MappedFile>(rest_of(blob.bytes, header_size), blob.owner);
  Method method{.program = read_pt2(archive, ""), .is_half = (flags & half_flag) != 0};
  make_sizes_solvable(method.program);
  return method;
}

std::string placeholder_name(std::string buffer) {
  for (char& letter : buffer)
    letter = std::isalnum(letter, std::locale::classic()) ? std::tolower(letter, std::locale::classic()) : '_';
  return buffer_prefix + buffer;
}

void share_buffers_of(const Program& part, Builder& builder) {
  for (const Weight& weight : part.weights) {
    if (!is_updated(part, weight) || builder.shared_by_name.contains(weight.name)) continue;
    const Reference buffer{builder.program.values.size()};
    builder.program.values.push_back(part.values[weight.value.id]);
    builder.program.weights.push_back({weight.name, buffer, weight.storage});
    note_named_buffer(builder, buffer, true);
    builder.unshare(buffer);
    builder.share(buffer, weight.name);
  }
}

std::vector<Argument> merge(Builder& builder, Program part, const std::vector<Argument>& inputs) {
  Program& whole = builder.program;
  const size_t first = whole.values.size();
  std::vector<Argument> places;
  for (Declaration& value : part.values) {
    forget_dynamic_sizes(value);
    places.push_back({Reference{whole.values.size()}});
    whole.values.push_back(std::move(value));
  }
  for (size_t i = 0; i < part.inputs.size(); ++i) {
    if (const auto* value = part.inputs[i].value.as<Reference>()) places[value->id] = inputs.at(i);
  }
  for (const Weight& weight : part.weights) {
    const Reference own{weight.value.id + first};
    if (const auto shared = builder.shared_by_name.find(weight.name); shared != builder.shared_by_name.end()) {
      const Declaration& known = whole.values[shared->second.id];
      if (known.dtype != whole.values[own.id].dtype || known.shape != whole.values[own.id].shape)
        fail(ErrorKind::unsupported, "its methods share the buffer '{}', but differ on its dtype or shape",
             weight.name);
      places[weight.value.id] = {shared->second};
      continue;
    }
    whole.weights.push_back({weight.name, own, weight.storage});
    if (weight.name.starts_with(buffer_prefix) && whole.values[own.id].dtype)
      note_named_buffer(builder, own, is_updated(part, weight));
  }
  for (Call& call : part.calls) {
    for (Argument& argument : call.arguments) renumber(argument, places);
    for (Argument& result : call.results) renumber(result, places);
    whole.calls.push_back(std::move(call));
  }
  for (Update& update : part.updates) {
    renumber(update.value, places);
    const auto* target = places.at(update.target.id).as<Reference>();
    if (target == nullptr) damaged("a delegate updates a number");
    builder.unshare(*target);
    builder.add_update(*target, update.value);
  }
  for (Argument& output : part.outputs) renumber(output, places);
  return std::move(part.outputs);
}

}  // namespace pumice::formats::executorch
