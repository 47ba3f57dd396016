#include "kernels/rows/rows.h"

#include "base/integer.h"

namespace pumice::kernels {

RowSpace operand_space(const Problem& problem, const std::vector<int>& axes, int state_words) {
  return {problem.operand(0).shape, problem.operand_strides(0), axes, state_words};
}

Shape kept_tiles(const RowTiling& tiling) {
  Shape tiles = pick(tiling.shape, tiling.kept);
  if (!tiling.along_rows && !tiles.empty()) tiles.back() = tiles.back() / tiling.vector_width;
  if (tiling.run > 1) tiles[tiling.run_position()] = ceil_div(tiles[tiling.run_position()], tiling.run);
  return tiles;
}

Rows::Rows(Context& context, const RowTiling& tiling)
    : context_(context),
      tiling_(tiling),
      team_(context, tiling.team, tiling.along_rows ? 1 : tiling.threads / tiling.team, tiling.shuffles) {
  Shader& shader = context.shader();
  const Shape& shape = tiling.shape;
  walked_shape_ = pick(shape, tiling.walked);
  if (tiling.along_rows) walked_shape_.back() = walked_shape_.back() / tiling.vector_width;

  // Neighbouring threads read neighbouring memory.
  const int teams = tiling.threads / tiling.team;
  const Expr& thread = context.thread();
  member_ = tiling.along_rows ? thread % tiling.team : thread / teams;
  const Expr tile = context.group() * teams + (tiling.along_rows ? thread / tiling.team : thread % teams);
  const Shape tiles = kept_tiles(tiling);
  const Bool valid = shader.less(tile, element_count(tiles));
  const Index start = context.unravel(context.clamped(tile, element_count(tiles)), tiles);
  Index index(shape.size());
  for (size_t d = 0; d < start.size(); ++d) index[tiling.kept[d]] = start[d];

  for (int step = 0; step < tiling.run; ++step) {
    Bool mine = valid;
    if (tiling.run > 1) {
      // The last run moves back to stay in range, and leaves the rows that it repeats to their owner.
      const int d = tiling.kept[tiling.run_position()];
      const Expr wanted = start[tiling.run_position()] * tiling.run;
      index[d] = context.clamped(wanted, shape[d] - tiling.run + 1) + step;
      mine = mine && shader.non_negative(index[d] - wanted);
    }
    for (int component = 0; component < (tiling.along_rows ? 1 : tiling.vector_width); ++component) {
      if (!tiling.along_rows && !start.empty())
        index[tiling.kept.back()] = start.back() * tiling.vector_width + component;
      rows_.push_back({index, mine});
    }
  }
}

void Rows::visit(const Index& positions, Bool valid, const Visitor& visitor) const {
  std::vector<Visit> visits;
  for (size_t row = 0; row < rows_.size(); ++row) {
    Index index = rows_[row].index;
    for (size_t d = 0; d < positions.size(); ++d) index[tiling_.walked[d]] = positions[d];
    for (int component = 0; component < (tiling_.along_rows ? tiling_.vector_width : 1); ++component) {
      if (tiling_.along_rows) index[tiling_.walked.back()] = positions.back() * tiling_.vector_width + component;
      visits.push_back({row, index});
    }
  }
  visitor(visits, valid);
}

shader::Unroll Rows::unrolling() const {
  return context_.problem().family().has_register_budget() ? shader::Unroll::never : shader::Unroll::freely;
}

/// A loop over the outer walked dimensions with the last one unrolled, which needs no division for it.
void Rows::walk_alone(const Visitor& visitor) const {
  Shader& shader = context_.shader();
  const Shape outer(walked_shape_.begin(), walked_shape_.end() - 1);
  shader.repeat(
      element_count(outer),
      [&](const Expr& position) {
        Index positions = unflatten(position, outer);
        positions.emplace_back();
        for (int64_t i = 0; i < walked_shape_.back().value(); ++i) {
          positions.back() = i;
          visit(positions, shader.boolean(true), visitor);
        }
      },
      unrolling());
}

void Rows::walk(const Visitor& visitor) {
  Shader& shader = context_.shader();
  const Expr length = element_count(walked_shape_);
  if (length == 0) return;
  const auto round = [&](const Expr& number) {
    const Expr position = number * tiling_.team + member_;
    visit(unflatten(context_.clamped(position, length), walked_shape_), shader.less(position, length), visitor);
  };
  if (tiling_.rounds != 0) {
    for (int number = 0; number < tiling_.rounds; ++number) round(number);
    return;
  }
  // Neighbouring taps share most of their loads, so a few more of them fit than of other rounds.
  const Problem& problem = context_.problem();
  const int most_taps =
      problem.family().has_few_registers() ? (problem.half_precision ? 2 : 1) * tiling_.in_flight + 1 : 8;
  if (tiling_.team == 1 && walked_shape_.size() > 1 && walked_shape_.back().is_constant() &&
      walked_shape_.back().value() <= most_taps) {
    return walk_alone(visitor);
  }
  const int unroll = tiling_.in_flight;
  shader.repeat(
      ceil_div(length, tiling_.team * unroll),
      [&](const Expr& outer) {
        for (int i = 0; i < unroll; ++i) round(outer * unroll + i);
      },
      unrolling());
}

std::vector<Element> Rows::reduce(Combine how, DType dtype, const std::function<Element(const Visit&)>& term) {
  // The components of a vector are joined first, which shortens the chain of roundings.
  return reduce_all(how, dtype, count(), [&](std::span<const Visit> visits) {
    std::vector<Element> parts;
    for (const Visit& visit : visits) {
      if (visit.row == parts.size()) {
        parts.push_back(term(visit));
      } else {
        parts.back() = combine(how, parts.back(), term(visit));
      }
    }
    return parts;
  });
}

std::vector<Element> Rows::reduce_all(Combine how, DType dtype, size_t count, const Parts& parts) {
  const Element nothing = identity(context_.shader(), how, dtype);
  std::vector<ElementVariable> totals;
  for (size_t i = 0; i < count; ++i) totals.emplace_back(nothing);
  walk([&](const std::vector<Visit>& visits, Bool valid) {
    auto total = totals.begin();
    for (const Element& part : parts(visits)) {
      total->set(combine(how, total->get(), choose(valid, part, nothing)));
      ++total;
    }
  });
  std::vector<Element> values;
  values.reserve(count);
  for (const ElementVariable& total : totals) values.push_back(total.get());
  return team_.reduce(std::move(values), how);
}

void Rows::store_rows(const std::vector<Element>& values, int columns) {
  Shader& shader = context_.shader();
  const std::vector<int> kept = other_axes(tiling_.walked, static_cast<int>(tiling_.shape.size()));
  const size_t together = count() / tiling_.run;
  for (size_t first = 0; first < count(); first += together) {
    std::vector<Index> indices;
    for (size_t i = first * columns; i < (first + together) * columns; ++i) {
      Index& index = indices.emplace_back(pick(rows_[i / columns].index, kept));
      if (columns > 1) index.back() = index.back() * columns + static_cast<int64_t>(i % columns);
    }
    const auto own = std::span(values).subspan(first * columns, together * columns);
    shader.when(rows_[first].valid && shader.less(member_, 1), [&] {
      context_.store(indices, {own.begin(), own.end()});
    });
  }
}

void Rows::prefetch_for_store(int columns) const {
  const std::vector<int> kept = other_axes(tiling_.walked, static_cast<int>(tiling_.shape.size()));
  for (const Row& row : rows_) {
    Index index = pick(row.index, kept);
    index.back() = index.back() * columns;
    context_.prefetch_for_store(index);
  }
}

void Rows::store_elements(const std::function<Element(const Visit&)>& value) {
  walk([&](const std::vector<Visit>& visits, Bool valid) {
    std::vector<Index> indices;
    std::vector<Element> values;
    for (const Visit& visit : visits) {
      indices.push_back(visit.index);
      values.push_back(value(visit));
    }
    context_.shader().when(valid && rows_[0].valid, [&] { context_.store(indices, values); });
  });
}

}  // namespace pumice::kernels
