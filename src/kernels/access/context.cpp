#include "kernels/access/context.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/integer.h"
#include "shader/index_arithmetic.h"

namespace pumice::kernels {
namespace {

/// Of the 32 push constants that every device has.
constexpr size_t most_view_offsets = 6;

Expr without_positions(const Expr& e) {
  Expr fixed = e.offset();
  for (const Term& term : e.terms()) {
    if (const Expr part = Expr::from_terms(0, {term}); !part.has_position()) fixed = fixed + part;
  }
  return fixed;
}

/// Whether `node` takes the offset from an integer that was planted in a mantissa, or is the zero point or scale that
/// follows. The integer's low bits are lost if a driver multiplies the scale into both sides of a difference.
bool unpacks_weight(const Graph& graph, const Node& node, int steps = 2) {
  if (!node.is(Function::sub) && !node.is(Function::mul)) return false;
  if (node.is(Function::sub) && graph[node.inputs[0]].is(Function::bitcast)) return true;
  return steps > 0 &&
         std::ranges::any_of(node.inputs, [&](NodeId input) { return unpacks_weight(graph, graph[input], steps - 1); });
}

std::vector<NodeId> sources_of_epilogue(const Group& group) {
  return group.pair ? std::vector(group.pair->begin(), group.pair->end()) : std::vector{group.anchor};
}

}  // namespace

/// One index, and the nodes that have been evaluated at it.
struct Context::Frame {
  Index index;
  Bool guard;
  Fetch fetch = Fetch::value;
  uint64_t path = 0;  ///< A hash of the views that led here.
  std::map<NodeId, Element> known;
};

Context::Context(const Problem& problem, Shader& shader, Binder bind, Expr group, Expr thread, const Stage& stage)
    : problem_(problem),
      shader_(shader),
      bind_(std::move(bind)),
      group_(std::move(group)),
      thread_(std::move(thread)),
      stage_(stage) {}

BufferView Context::buffer_to_read(const Storage& home) {
  // Weights alone: Adreno 830 has given stale texels of what an earlier kernel wrote.
  const bool is_texture = stage_.reads_texels && home.is_weight && delivered_.empty();
  return buffer({MemoryId::of(home), is_texture ? Usage::texture : Usage::read});
}

Expr Context::clamped(const Expr& position, const Expr& extent) const {
  if (proves_less_equal(position + 1, extent)) return position;
  return shader_.named(min(shader_.value(position), shader_.value(extent - 1)), position, extent);
}

Expr Context::clamped_component(const Expr& first, int component, int vector_width, const Expr& extent) const {
  if (extent.divisor() % vector_width != 0) return clamped(first + component, extent);
  return clamped(first / vector_width, extent / vector_width) * vector_width + component;
}

Index Context::unravel(const Expr& position, const Shape& shape) const {
  Index index = unflatten(position, shape);
  for (size_t d = 0; d < shape.size(); ++d) index[d] = shader_.named(index[d], shape[d]);
  return index;
}

Index Context::ready_for(const op::View& view, Index index, const Shape& shape) const {
  if (!composition_exceeds(view.index, index, most_index_atoms)) return index;
  for (size_t d = 0; d < index.size(); ++d) index[d] = shader_.named(index[d], shape[d]);
  return index;
}

Expr Context::with_offset_pushed(const Storage& storage, uint64_t path, const Expr& address) {
  if (path == 0 && storage.offset == 0) return address;
  // Whole vectors move, so that the address shows the same alignment.
  const int64_t unit =
      std::gcd(static_cast<int64_t>(16 / size_of(storage.dtype)), (address - address.offset()).divisor());
  const auto [entry, is_new] =
      view_offsets_.try_emplace({storage.allocation, hash_mix(path, storage.offset.hash()), unit});
  if (is_new) {
    const Expr fixed = without_positions(address);
    const Expr vectors = (fixed - floor_modulo(fixed.offset(), unit)) / unit;
    const auto pushed =
        std::ranges::count_if(view_offsets_, [](const auto& other) { return other.second.has_value(); });
    if (fixed != 0 && vectors.range().low >= 0 && std::cmp_less(pushed, most_view_offsets) &&
        shader_.indices().fits_32_bits(vectors * unit * 2))
      entry->second = vectors;
  }
  if (!entry->second) return address;
  const Expr& vectors = *entry->second;
  const U32 pushed = shader_.push_constant(shader::push::ViewOffset{storage.allocation, vectors});
  return address + (shader_.index(pushed, (int64_t{1} << 30) / unit) - vectors) * unit;
}

Element Context::load(int operand, const Index& index, std::optional<Bool> guard) {
  Frame frame{index, guard.value_or(shader_.boolean(true))};
  return read(problem_.node().inputs.at(operand), frame);
}

void Context::prefetch(int operand, const Index& index, std::optional<Bool> guard) {
  Frame frame{index, guard.value_or(shader_.boolean(true)), Fetch::prefetch};
  read(problem_.node().inputs.at(operand), frame);
}

F32 Context::load_norm_input(const Index& index) {
  const FusedNorm& fused = problem_.group.norm.value();
  Frame frame{compose(fused.index, index), shader_.boolean(true)};
  return evaluate(fused.norm, frame).f32();
}

F32 Context::norm_factor(F32 sum, F32 squares) const {
  const Node& node = problem_.graph[problem_.group.norm.value().norm];
  const op::Norm& op = *node.as<op::Norm>();
  const auto length = static_cast<float>(node.shape.back().value());
  F32 variance = squares / length;
  if (op.centered) variance = variance - sum / length * (sum / length);
  // Rounding may take a variance of 0 below it. A NaN stays.
  variance = select(variance < 0.0F, shader_.f32(0), variance);
  return apply(Function::rsqrt, DType::f32, {Element::of(variance + static_cast<float>(op.epsilon))}).f32();
}

U32 Context::load_bytes(int operand, const std::vector<Index>& four, Bool guard, Fetch fetch) {
  const NodeId id = problem_.node().inputs.at(operand);
  if (const std::optional<U32> whole = read_word(id, four, guard, fetch)) return *whole;
  U32 word = shader_.u32(0);
  for (uint32_t i = 0; i < 4; ++i) {
    Frame frame{four[i], guard, fetch};
    const Element value = read(id, frame);
    if (fetch == Fetch::value) word = word | ((shader::bitcast<uint32_t>(to_signed(value.f32())) & 255U) << (8 * i));
  }
  return word;
}

/// Nothing unless the four are one word in memory, and padded all or none.
std::optional<U32> Context::read_word(NodeId id, std::vector<Index> four, Bool guard, Fetch fetch) {
  if (const std::optional<Storage>& home = problem_.layout.homes[id]) {
    const Expr first = home->address(four[0]);
    for (int i = 0; i < 4; ++i) {
      if (first.divisor() % 4 != 0 || home->address(four[i]) != first + i) return std::nullopt;
    }
    nodes_read_.insert(id);
    accesses_.insert(accesses_.end(), {{&*home, first}, {&*home, first + 3}});
    return buffer_to_read(*home).load_bytes(first, guard);
  }
  const Node& node = problem_.graph[id];
  const auto* view = node.as<op::View>();
  if (view == nullptr) return read_word(node.inputs[0], std::move(four), guard, fetch);
  for (Index& index : four) index = ready_for(*view, index, node.shape);
  Bool inside = shader_.boolean(true);
  for (const Expr& condition : view->conditions) {
    const Bool holds = shader_.non_negative(condition.at(four[0]));
    for (const Index& index : four) {
      if (shader_.non_negative(condition.at(index)).id != holds.id) return std::nullopt;
    }
    inside = inside && holds;
  }
  for (Index& index : four) index = compose(view->index, index);
  const std::optional<U32> word = read_word(node.inputs[0], std::move(four), guard && inside, fetch);
  if (!word || fetch == Fetch::prefetch) return word;
  return select(inside, *word, static_cast<uint8_t>(static_cast<int8_t>(to_double(view->fill))) * 0x01010101U);
}

Element Context::compute(const Index& index) {
  Frame frame{index, shader_.boolean(true)};
  return problem_.group.is_copy ? read(problem_.group.anchor, frame) : evaluate(problem_.group.anchor, frame);
}

void Context::store(const std::vector<Index>& indices, const std::vector<Element>& values) {
  const Group& group = problem_.group;
  std::vector<Expr> addresses;
  std::vector<Element> results;
  const std::vector<NodeId> sources = sources_of_epilogue(group);
  ensure(indices.size() % sources.size() == 0, "a kernel delivers whole pairs");
  for (size_t i = 0; i < indices.size(); i += sources.size()) {
    ensure(values[i].dtype == problem_.node().dtype, "a kernel delivers its anchor's dtype");
    Frame frame{compose(group.root_index, indices[i]), shader_.boolean(true)};
    for (size_t part = 0; part < sources.size(); ++part) delivered_[sources[part]] = values[i + part];
    results.push_back(group.root == group.anchor ? values[i] : evaluate(group.root, frame));
    accesses_.push_back({&group.destination, group.destination.address(frame.index)});
    addresses.push_back(with_offset_pushed(group.destination, 0, accesses_.back().address));
  }
  delivered_.clear();
  buffer({MemoryId::of(group.destination), Usage::write}).store_elements(addresses, results, group.destination.dtype);
}

void Context::prefetch_for_store(const Index& index) {
  const Group& group = problem_.group;
  if (group.root == group.anchor) return;
  Frame frame{compose(group.root_index, index), shader_.boolean(true), Fetch::prefetch};
  for (const NodeId source : sources_of_epilogue(group)) delivered_[source] = {};
  evaluate(group.root, frame);
  delivered_.clear();
}

BufferView Context::memory_of(const PlainHalves& operand) {
  nodes_read_.insert(operand.node);
  const Storage& home = problem_.layout.homes[operand.node].value();
  accesses_.push_back({&home, home.address(axes_of(problem_.graph[operand.node].shape))});
  return buffer({MemoryId::of(home), Usage::read});
}

Element Context::read(NodeId id, Frame& frame) {
  if (const auto found = delivered_.find(id); found != delivered_.end()) return found->second;
  if (const auto found = frame.known.find(id); found != frame.known.end()) return found->second;
  const bool is_stored = problem_.layout.homes[id] && !(fuses_norm() && id == problem_.group.norm.value().stored);
  const Element value = is_stored ? read_memory(id, frame) : evaluate(id, frame);
  frame.known.emplace(id, value);
  return value;
}

Element Context::read_memory(NodeId id, const Frame& frame) {
  const Storage& home = problem_.layout.homes[id].value();
  nodes_read_.insert(id);
  const BufferView memory = buffer_to_read(home);
  accesses_.push_back({&home, home.address(frame.index)});
  const Expr address = with_offset_pushed(home, frame.path, accesses_.back().address);
  if (frame.fetch == Fetch::prefetch) {
    memory.touch(address, home.dtype, frame.guard);
    return {};
  }
  Element value = memory.load_element(address, home.dtype, frame.guard);
  value.dtype = problem_.graph[id].dtype;
  return value;
}

Element Context::evaluate(NodeId id, Frame& frame) {
  const Node& node = problem_.graph[id];
  if (node.is<op::View>()) return evaluate_view(id, frame);
  if (node.is<op::Concat>()) return evaluate_concat(node, frame);
  if (node.is<op::Gather>()) return evaluate_gather(node, frame);
  if (node.is<op::Materialize, op::Packed>()) return read(node.inputs[0], frame);
  if (node.is<op::Norm>()) {
    // Both ways to the input must come to the same addresses, so that their loads merge.
    Frame source{frame.index, frame.guard, frame.fetch};
    return read(node.inputs[0], source);
  }
  if (const auto* fill = node.as<op::Fill>()) return literal(shader_, fill->value, node.dtype);
  if (const auto* value = node.as<op::IndexValue>()) {
    const Expr number = value->expression.at(frame.index);
    if (shader_.indices().fits_32_bits(number))
      return convert(Element::of(shader_.value(number), DType::i32), node.dtype);
    const shader::Wide wide = shader_.indices().wide_value(number);
    return convert(Element::of(wide.low, wide.high), node.dtype);
  }
  ensure(node.is<op::Elementwise>(), "a node with no memory is pointwise");
  std::vector<Element> operands;
  operands.reserve(node.inputs.size());
  for (const NodeId input : node.inputs) operands.push_back(read(input, frame));
  if (frame.fetch == Fetch::prefetch) return {};
  DType dtype = node.dtype;
  if (fuses_norm() && std::ranges::count(problem_.group.norm.value().widened, id) > 0) {
    dtype = DType::f32;
    for (Element& operand : operands) operand = convert(operand, dtype);
  }
  Element result;
  const auto compute = [&] { result = apply(node.as<op::Elementwise>()->function, dtype, operands); };
  unpacks_weight(problem_.graph, node) ? shader_.in_order(compute) : compute();
  return result;
}

Element Context::evaluate_view(NodeId id, const Frame& frame) {
  const Node& node = problem_.graph[id];
  const op::View& view = *node.as<op::View>();
  const Index index = ready_for(view, frame.index, node.shape);
  Bool inside = shader_.boolean(true);
  for (const Expr& condition : view.conditions) inside = inside && shader_.non_negative(condition.at(index));
  if (inside.id == shader_.boolean(false).id) return literal(shader_, view.fill, node.dtype);
  Frame source{compose(view.index, index), frame.guard && inside, frame.fetch, hash_mix(frame.path, id + 1)};
  const Element value = read(node.inputs[0], source);
  if (frame.fetch == Fetch::prefetch || view.conditions.empty()) return value;
  return choose(inside, value, literal(shader_, view.fill, node.dtype));
}

Element Context::evaluate_concat(const Node& node, const Frame& frame) {
  const int axis = node.as<op::Concat>()->axis;
  std::optional<Element> result;
  Expr position = frame.index[axis];
  for (const NodeId part : node.inputs) {
    const Expr& size = problem_.graph[part].shape[axis];
    const Bool inside = shader_.non_negative(position) && shader_.less(position, size);
    Frame source{frame.index, frame.guard && inside, frame.fetch, frame.path};
    source.index[axis] = std::exchange(position, position - size);
    if (inside.id == shader_.boolean(false).id) continue;
    const Element value = read(part, source);
    result = result && frame.fetch == Fetch::value ? choose(inside, value, *result) : value;
  }
  return result ? *result : literal(shader_, int64_t{0}, node.dtype);
}

Element Context::evaluate_gather(const Node& node, Frame& frame) {
  const Shape& shape = problem_.graph[node.inputs[0]].shape;
  Frame source{{}, frame.guard, frame.fetch};
  // Even a prefetch needs the positions' values.
  Frame here{frame.index, frame.guard, Fetch::value, frame.path};
  size_t next = 1;
  for (const std::optional<Expr>& fixed : node.as<op::Gather>()->index) {
    if (fixed) {
      source.index.push_back(fixed->at(frame.index));
      continue;
    }
    const Expr& size = shape[source.index.size()];
    const Element given = read(node.inputs[next++], frame.fetch == Fetch::prefetch ? here : frame);
    const U32 last = shader_.value(max(size - 1, 0));
    const bool wide = given.dtype == DType::i64;
    U32 position = min(given.word(), last);
    if (wide) position = select(given.high_word() == 0U, position, last);
    position = select(shader::bitcast<int32_t>(wide ? given.high_word() : given.word()) >= 0, position, 0U);
    source.index.push_back(shader_.index(position, size));
  }
  return read(node.inputs[0], source);
}

}  // namespace pumice::kernels
