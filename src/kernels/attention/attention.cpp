#include "kernels/attention/attention.h"

#include "base/error.h"
#include "kernels/fragments/attention.h"
#include "kernels/kernel.h"
#include "kernels/matmul/matmul_tilings.h"

namespace pumice::kernels {
namespace {

class AttentionWriter {
 public:
  AttentionWriter(Context& context, const AttentionTiling& tiling)
      : context_(context),
        shader_(context.shader()),
        tiling_(tiling),
        memory_(shader_, tiling.shared_vectors(), 4),
        queries_(context, memory_, 0, tiling.queries),
        keys_(context, memory_, tiling.keys_base(), tiling.keys),
        values_(context, memory_, tiling.values_base(), tiling.values),
        block_{context, tiling, memory_, context.unravel(context.group(), tiling.grid(context.problem()))} {
    first_column_ = block_.batch.back() * tiling.result.columns;
    block_.batch.pop_back();
    block_.first_query = block_.batch.back() * tiling.result.rows;
    block_.batch.pop_back();
  }

  void write() {
    const std::unique_ptr<Product> result = Product::make(context_, tiling_.result, memory_);
    const std::unique_ptr<OnlineSoftmax> softmax =
        (tiling_.in_matrices ? softmax_in_matrices : softmax_in_threads)(block_, *result);
    const int width = tiling_.scores.columns;
    const Expr steps = ceil_div(keys_in_sight(context_, block_.batch, block_.first_query, tiling_.result.rows), width);
    const Expr chunks =
        ceil_div(context_.problem().operand(op::Attention::queries).shape.back(), tiling_.queries.depth);
    queries_.prefetch(queries_at(0));
    prefetch(0);
    stage(0, true);
    shader_.repeat(
        steps,
        [&](const Expr& number) {
          const Expr first_key = number * width;
          prefetch(first_key + width);
          softmax->add(*multiply_scores(first_key, chunks), first_key, values_);
          shader_.barrier();
          stage(first_key + width, chunks != 1);
        },
        has_few_registers() ? shader::Unroll::never : unrolling_for(steps));
    softmax->normalize();
    for (const Fragment& fragment : result->collect(thread_map_for(tiling_.result, 8, 4, tiling_.result_passes, 0)))
      store_attended(context_, block_.batch, block_.first_query, first_column_, fragment);
  }

 private:
  TileWindow queries_at(const Expr& depth) const {
    return {op::Attention::queries, block_.batch, true, block_.first_query, depth};
  }
  TileWindow keys_at(const Expr& first_key, const Expr& depth) const {
    return {op::Attention::keys, block_.batch, true, first_key, depth};
  }
  TileWindow values_at(const Expr& first_key) const {
    return {op::Attention::values, block_.batch, false, first_column_, first_key};
  }

  bool has_few_registers() const { return context_.problem().family().has_few_registers(); }

  void prefetch(const Expr& first_key) const {
    if (has_few_registers()) return;
    keys_.prefetch(keys_at(first_key, 0));
    values_.prefetch(values_at(first_key));
  }

  void stage(const Expr& first_key, bool with_queries) const {
    if (with_queries) queries_.stage(queries_at(0));
    keys_.stage(keys_at(first_key, 0));
    values_.stage(values_at(first_key));
    shader_.barrier();
  }

  /// A head too wide for shared memory goes through it in chunks.
  std::unique_ptr<Product> multiply_scores(const Expr& first_key, const Expr& chunks) {
    std::unique_ptr<Product> product = Product::make(context_, tiling_.scores, memory_);
    product->accumulate(queries_, keys_);
    shader_.repeat(chunks - 1, [&](const Expr& chunk) {
      shader_.barrier();
      queries_.stage(queries_at((chunk + 1) * tiling_.queries.depth));
      keys_.stage(keys_at(first_key, (chunk + 1) * tiling_.queries.depth));
      shader_.barrier();
      product->accumulate(queries_, keys_);
    });
    return product;
  }

  Context& context_;
  Shader& shader_;
  const AttentionTiling& tiling_;
  shader::Shared memory_;
  Tile queries_, keys_, values_;
  AttentionBlock block_;
  Expr first_column_;
};

}  // namespace

Expr keys_in_sight(Context& context, const Index& batch, const Expr& first_query, int count) {
  const Problem& problem = context.problem();
  Expr keys = problem.operand(op::Attention::keys).shape[batch.size()];
  if (problem.node().as<op::Attention>()->has_hint) {
    constexpr int run = op::Attention::hint_run;
    ensure(run % count == 0 || count % run == 0, "blocks of queries line up with the hint's runs");
    U32 most = context.shader().u32(0);
    for (int first = 0; first < count; first += run) {
      Index index = batch;
      index.push_back(context.clamped((first_query + first) / run, problem.operand(op::Attention::hint).shape.back()));
      most = max(most, context.load(op::Attention::hint, index).word());
    }
    keys = context.shader().index(most, keys + 1);
  }
  return problem.node().as<op::Attention>()->causal ? min(keys, first_query + count) : keys;
}

F32 load_mask(Context& context, const Index& index) {
  const U32 bits = shader::bitcast<uint32_t>(context.load(op::Attention::mask, index).f32());
  return shader::bitcast<float>(select(bits - std::bit_cast<uint32_t>(hidden_score) < 2U, bits - 1U, bits));
}

F32 masked(const op::Attention& op, F32 score, F32 mask) {
  if (!op.replacing_limit) return score + mask;
  return select(mask <= std::max(*op.replacing_limit, lowest_score), mask, score + mask);
}

F32 inverse_total(const op::Attention& op, F32 total) {
  Shader& shader = *total.shader;
  return select(total != 0.0F, shader.f32(1) / total,
                shader::bitcast<float>(shader.u32(op.empty_gives_nan ? 0x7fc00000U : 0)));
}

void store_attended(Context& context, const Index& batch, const Expr& first_query, const Expr& first_column,
                    const Fragment& fragment) {
  Shader& shader = context.shader();
  const Node& node = context.problem().node();
  const Expr& queries = node.shape[batch.size()];
  const Expr& columns = node.shape.back();
  const Expr query = first_query + fragment.row;
  auto together = static_cast<int>(fragment.values.size());
  while (columns.divisor() % together != 0) together /= 2;
  for (int first = 0; first < static_cast<int>(fragment.values.size()); first += together) {
    const Expr column = first_column + fragment.column + first;
    shader.when(fragment.valid && shader.less(query, queries) && shader.less(column, columns), [&] {
      std::vector<Index> indices(together, batch);
      std::vector<Element> values;
      for (int component = 0; component < together; ++component) {
        indices[component].insert(
            indices[component].end(),
            {context.clamped(query, queries), context.clamped_component(column, component, together, columns)});
        values.push_back(convert(Element::of(fragment.values[first + component]), node.dtype));
      }
      context.store(indices, values);
    });
  }
}

Index AttentionBlock::index(const Expr& row, const Expr& column) const {
  Index result = batch;
  result.insert(result.end(), {context.clamped(first_query + row, query_count()), column});
  return result;
}

std::vector<Recipe> attention_recipes(const Problem& problem) {
  const Shape& keys = problem.operand(op::Attention::keys).shape;
  const double flops = 2.0 * static_cast<double>(problem.now(keys[keys.size() - 2])) *
                       static_cast<double>(problem.now(element_count(problem.node().shape) +
                                                       element_count(problem.operand(op::Attention::queries).shape)));
  std::vector<Recipe> recipes;
  if (problem.now(problem.node().shape[keys.size() - 2]) <= 2) recipes = decode_recipes(problem, flops);
  std::ranges::move(fragment_attention_recipes(problem, flops), std::back_inserter(recipes));
  const GpuFamily& family = problem.family();
  if (!family.stages_tiles && !(usable_matrices(problem) && family.prefers_matrices))
    std::ranges::move(unstaged_attention_recipes(problem, flops), std::back_inserter(recipes));
  for (const AttentionTiling& tiling : attention_tilings(problem)) {
    Stage stage{static_cast<uint32_t>(tiling.scores.threads()), element_count(tiling.grid(problem)),
                [tiling](Context& context) { AttentionWriter(context, tiling).write(); }};
    stage.uses_matrices = tiling.scores.matrix.has_value();
    stage.uses_subgroups = stage.uses_matrices || tiling.shuffles;
    recipes.push_back({tiling.name(), {std::move(stage)}, {}, flops});
  }
  return recipes;
}

}  // namespace pumice::kernels
