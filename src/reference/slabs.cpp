#include "reference/slabs.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/integer.h"
#include "graph/build.h"
#include "reference/reference.h"

namespace pumice::reference {
namespace {

Box whole(const Node& node) { return {Sizes(node.shape.size()), pumice::evaluate(node.shape, {})}; }

/// The position in its node of each of the box's elements.
Index positions_in(const Box& box) {
  Index index = axes_of(to_shape(box.extent));
  for (size_t d = 0; d < index.size(); ++d) index[d] = index[d] + box.start[d];
  return index;
}

/// Copies into a graph of its own what boxes of nodes need.
class Cropper {
 public:
  explicit Cropper(const Graph& source) : source_(source) {}

  Value crop(NodeId id, const Box& box) {
    const auto key = std::tuple(id, box.start, box.extent);
    if (const auto found = done_.find(key); found != done_.end()) return found->second;
    return done_[key] = build(source_[id], box);
  }

  /// The elements computed so far.
  double work() const { return work_; }

 private:
  Value build(const Node& node, const Box& box) {
    const Shape shape = to_shape(box.extent);
    if (box.count() == 0) return fill(graph_, int64_t{0}, node.dtype, shape);
    if (const auto* same = node.as<op::Fill>()) return fill(graph_, same->value, node.dtype, shape);
    if (const auto* map = node.as<op::View>()) return crop_view(node, *map, box);
    if (node.is<op::Materialize>()) return crop(node.inputs[0], box);
    if (const auto* joined = node.as<op::Concat>()) return crop_concat(node, joined->axis, box);

    const bool follows_box = node.is<op::Elementwise, op::Reduce, op::IndexValue>();
    if (!node.is<op::Constant>()) work_ += static_cast<double>((follows_box ? box : whole(node)).count());
    if (const auto* value = node.as<op::IndexValue>()) {
      return index_value(graph_, value->expression.at(positions_in(box)), node.dtype, shape);
    }
    std::vector<Value> operands;
    for (const NodeId input : node.inputs) {
      Box needed = node.is<op::Elementwise>() ? box : whole(source_[input]);
      if (const auto* reduction = node.as<op::Reduce>()) {
        const std::vector<int> kept = other_axes(reduction->axes, source_[input].rank());
        for (size_t d = 0; d < kept.size(); ++d) {
          needed.start[kept[d]] = box.start[d];
          needed.extent[kept[d]] = box.extent[d];
        }
      }
      operands.push_back(crop(input, needed));
    }
    if (follows_box) return add_node(graph_, node.op, operands, node.dtype, shape);
    return view(add_node(graph_, node.op, operands, node.dtype, node.shape), shape, {positions_in(box)});
  }

  Value crop_view(const Node& node, const op::View& map, const Box& box) {
    const Index positions = positions_in(box);
    op::View cropped{compose(map.index, positions), compose(map.conditions, positions), map.fill};
    Box needed = whole(source_[node.inputs[0]]);
    if (needed.count() == 0) return fill(graph_, map.fill, node.dtype, to_shape(box.extent));
    for (size_t d = 0; d < cropped.index.size(); ++d) {
      const Range range = cropped.index[d].range();
      const int64_t last = needed.extent[d] - 1;
      needed.start[d] = std::clamp<int64_t>(range.low, 0, last);
      needed.extent[d] = std::clamp(range.high, needed.start[d], last) - needed.start[d] + 1;
      cropped.index[d] = cropped.index[d] - needed.start[d];
    }
    if (!source_[node.inputs[0]].is<op::Constant>() || !map.conditions.empty())
      work_ += static_cast<double>(box.count());
    return view(crop(node.inputs[0], needed), to_shape(box.extent), std::move(cropped));
  }

  Value crop_concat(const Node& node, int axis, const Box& box) {
    work_ += static_cast<double>(box.count());
    std::vector<Value> parts;
    int64_t start = box.start[axis];
    for (const NodeId input : node.inputs) {
      const int64_t size = source_[input].shape[axis].value();
      Box part = box;
      part.start[axis] = std::max<int64_t>(start, 0);
      part.extent[axis] = std::min(start + box.extent[axis], size) - part.start[axis];
      if (part.extent[axis] > 0) parts.push_back(crop(input, part));
      start -= size;
    }
    return concat(parts, axis);
  }

  const Graph& source_;
  Graph graph_;
  std::map<std::tuple<NodeId, Sizes, Sizes>, Value> done_;
  double work_ = 0;
};

double work_for(const Graph& graph, NodeId id, const Box& box) {
  Cropper cropper(graph);
  cropper.crop(id, box);
  return cropper.work() + static_cast<double>(box.count());
}

}  // namespace

std::vector<Box> slabs_of(const Graph& graph, NodeId id, int64_t most_elements) {
  const Box all = whole(graph[id]);
  if (all.count() <= most_elements) return {all};
  // The dimensions after `axis` are whole in each slab, and those before it have one position.
  size_t axis = 0;
  int64_t row = all.count() / all.extent[0];
  while (row > most_elements) row /= all.extent[++axis];
  const int64_t length = all.extent[axis];
  const int64_t step = divide_up(length, divide_up(length, most_elements / row));
  std::vector<Box> slabs;
  for (int64_t outer = 0; outer < all.count() / row / length; ++outer) {
    Box slab = all;
    for (int64_t rest = outer, d = static_cast<int64_t>(axis) - 1; d >= 0; rest /= all.extent[d--]) {
      slab.start[d] = rest % all.extent[d];
      slab.extent[d] = 1;
    }
    for (; slab.start[axis] < length; slab.start[axis] += step) {
      slab.extent[axis] = std::min(step, length - slab.start[axis]);
      slabs.push_back(slab);
    }
  }
  constexpr double most_repeats = 3;
  const double work = work_for(graph, id, slabs.front()) * static_cast<double>(slabs.size());
  return work > most_repeats * work_for(graph, id, all) ? std::vector{all} : slabs;
}

Tensor evaluate_box(const Graph& graph, NodeId id, const Box& box) {
  if (box.extent == whole(graph[id]).extent) return evaluate(graph, std::array{id})[0];
  Cropper cropper(graph);
  const Value part = cropper.crop(id, box);
  return evaluate(*part.graph, std::array{part.id})[0];
}

}  // namespace pumice::reference
