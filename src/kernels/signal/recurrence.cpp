// LSTM, GRU and plain recurrent layers. A team of threads has one hidden value, and sums the products of all its gates.
//
// Where one workgroup holds a whole layer, it takes many steps in a dispatch, with the state in shared memory. A wider
// layer is spread over workgroups, which take one step in each dispatch, so none ever waits for another. Stacked layers
// then advance together as a wavefront, each a step behind the one below.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/integer.h"
#include "kernels/math/math.h"
#include "kernels/rows/team.h"

namespace pumice::kernels {
namespace {

using Recurrence = op::Recurrence;
using Cell = Recurrence::Cell;
using shader::bitcast;

/// The most weights of a layer for which one workgroup is quicker than a dispatch for each step.
constexpr int64_t most_resident_weights = int64_t{1} << 16;
/// lavapipe ends a shader's loops after 65,535 rounds in all.
constexpr int64_t most_loop_rounds = 1 << 15;

struct Sizes {
  explicit Sizes(const Node& node)
      : op(*node.as<Recurrence>()),
        layers(node.shape[0].value()),
        width(node.shape[4].value()),
        steps(node.shape[1]),
        batch(node.shape[2]),
        vector_width(std::gcd<int64_t>(width, 4)) {}

  int64_t weights() const { return op.gates() * width * width; }

  Recurrence op;
  int64_t layers, width;
  Expr steps, batch;
  int64_t vector_width;
};

struct Tiling {
  int64_t threads;
  int64_t team;  ///< The threads for each hidden value.
  int64_t rows;  ///< Of the batch, in one workgroup.
  bool is_resident;
  bool unrolls = false;
  int64_t steps = 1;  ///< In one dispatch.

  int64_t rounds(const Sizes& sizes) const { return divide_up(sizes.width / sizes.vector_width, team); }
  Shape grid(const Sizes& sizes) const {
    return {sizes.layers, ceil_div(sizes.batch, rows), divide_up(sizes.width, threads / team)};
  }
};

/// The temporary holds the state after the last two dispatches: [2, layers, batch, parts, width].
class RecurrenceWriter {
 public:
  RecurrenceWriter(Context& context, const Tiling& tiling)
      : context_(context),
        shader_(context.shader()),
        sizes_(context.problem().node()),
        op_(sizes_.op),
        tiling_(tiling),
        place_(context.unravel(context.group(), tiling.grid(sizes_))),
        layer_(place_[0]),
        own_(place_[2] * (tiling.threads / tiling.team) + context.thread() / tiling.team),
        unit_(context.clamped(own_, sizes_.width)),
        lane_(context.thread() % tiling.team),
        round_(context.repeat() - shader_.value(op_.is_stacked ? layer_ : 0)),
        team_(context, tiling.team, 1, can_shuffle(context.problem().capabilities, tiling.threads)) {
    for (int64_t row = 0; row < tiling.rows; ++row)
      rows_.push_back(context.clamped(place_[1] * tiling.rows + row, sizes_.batch));
  }

  void write_one_step() {
    shader_.when(round_ < shader_.value(sizes_.steps), [&] {
      const Expr step = shader_.index(round_, sizes_.steps);
      std::vector<F32> before;
      for (const Expr& row : rows_) before.push_back(earlier_state(row, op_.parts() - 1, unit_));
      const std::vector<State> after =
          advance(step, before, [&](const Expr& row, const Expr& k) { return earlier_state(row, 0, k); });
      for (size_t row = 0; row < rows_.size(); ++row) {
        shader_.when(is_writer(row), [&] {
          save(rows_[row], after[row]);
          deliver(step, rows_[row], after[row]);
        });
      }
    });
  }

  void write_many_steps() {
    const shader::Shared hidden(shader_, 2 * sizes_.width);
    const auto slot = [&](U32 step, const Expr& k) {
      return shader_.value(shader_.index(step & 1U, 2) * sizes_.width + k);
    };
    std::vector<shader::Variable<float>> state;
    for (int part = 0; part < op_.parts(); ++part) state.emplace_back(earlier_state(rows_[0], part, unit_));
    if (tiling_.unrolls) prefetch_weights();
    const U32 first = round_ * static_cast<uint32_t>(tiling_.steps);
    const U32 end = min(first + static_cast<uint32_t>(tiling_.steps), shader_.value(sizes_.steps));
    shader_.loop(
        first, end, 1U,
        [&](U32 number) {
          shader_.when(is_writer(0), [&] { hidden.store(slot(number, unit_), {bitcast<uint32_t>(state[0].get())}); });
          shader_.barrier();
          const Expr step = shader_.index(number, sizes_.steps);
          const State after = advance(step, {state.back().get()}, [&](const Expr& /*row*/, const Expr& k) {
            return bitcast<float>(hidden.load(slot(number, k))[0]);
          })[0];
          for (size_t part = 0; part < state.size(); ++part) state[part].set(after[part]);
          shader_.when(is_writer(0), [&] { deliver(step, rows_[0], after); });
        },
        shader::Unroll::never);
    State last;
    for (const shader::Variable<float>& part : state) last.push_back(part.get());
    shader_.when(is_writer(0), [&] { save(rows_[0], last); });
  }

 private:
  using State = std::vector<F32>;
  using Source = std::function<F32(const Expr& row, const Expr& k)>;

  Bool is_writer(size_t row) const {
    return shader_.less(lane_, 1) && shader_.less(own_, sizes_.width) &&
           shader_.less(place_[1] * tiling_.rows + static_cast<int64_t>(row), sizes_.batch);
  }

  Expr address(U32 round, const Expr& layer, const Expr& row, int part, const Expr& k) const {
    return flatten({shader_.index(round & 1U, 2), layer, row, part, k},
                   {2, sizes_.layers, sizes_.batch, op_.parts(), sizes_.width});
  }

  /// This dispatch writes the other half of the temporary.
  F32 saved(const Expr& at) const {
    return context_.temporary(0, Usage::read).load_element(at, DType::f32, shader_.boolean(true)).f32();
  }

  F32 earlier_state(const Expr& row, int part, const Expr& k) const {
    const Bool is_first = round_ == 0U;
    return select(is_first, context_.load(Recurrence::initial, {layer_, row, part, k}, is_first).f32(),
                  saved(address(round_ + 1U, layer_, row, part, k)));
  }

  void save(const Expr& row, const State& state) const {
    for (int part = 0; part < op_.parts(); ++part) {
      context_.temporary(0, Usage::write)
          .store(shader_.value(address(round_, layer_, row, part, unit_)), {bitcast<uint32_t>(state[part])});
    }
  }

  void deliver(const Expr& step, const Expr& row, const State& state) const {
    for (int part = 0; part < op_.parts(); ++part)
      context_.store({{layer_, step, row, part, unit_}}, {Element::of(state[part])});
  }

  /// The first of the columns that this thread takes in a round.
  Expr first_column(const Expr& round) const {
    return context_.clamped(round * tiling_.team + lane_, sizes_.width / sizes_.vector_width) * sizes_.vector_width;
  }

  /// They then stay in registers from step to step.
  void prefetch_weights() const {
    for (int gate = 0; gate < op_.gates(); ++gate) {
      const Expr row = unit_ + gate * sizes_.width;
      context_.prefetch(Recurrence::hidden_biases, {layer_, row});
      for (int64_t k = 0; k < tiling_.rounds(sizes_) * sizes_.vector_width; ++k)
        context_.prefetch(Recurrence::hidden_weights,
                          {layer_, row, first_column(k / sizes_.vector_width) + k % sizes_.vector_width});
    }
  }

  /// This thread's share of the products of each row with each gate's weights.
  std::vector<F32> partial_sums(int weights, const Expr& layer, const Source& source, Bool is_needed) const {
    const int64_t vectors = sizes_.width / sizes_.vector_width;
    std::vector<shader::Variable<float>> sums;
    for (int64_t i = 0; i < tiling_.rows * op_.gates(); ++i) sums.emplace_back(shader_.f32(0));
    const auto add_round = [&](const Expr& round) {
      const Expr vector = round * tiling_.team + lane_;
      const Bool counts = is_needed && shader_.less(vector, vectors);
      const Expr first = first_column(round);
      for (size_t row = 0; row < rows_.size(); ++row) {
        std::vector<F32> x;
        for (int64_t i = 0; i < sizes_.vector_width; ++i) x.push_back(source(rows_[row], first + i));
        for (int gate = 0; gate < op_.gates(); ++gate) {
          const shader::Variable<float>& total = sums[row * op_.gates() + gate];
          F32 sum = total.get();
          for (int64_t i = 0; i < sizes_.vector_width; ++i)
            sum = fma(context_.load(weights, {layer, unit_ + gate * sizes_.width, first + i}, is_needed).f32(), x[i],
                      sum);
          total.set(select(counts, sum, total.get()));
        }
      }
    };
    for (int64_t round = 0; tiling_.unrolls && round < tiling_.rounds(sizes_); ++round) add_round(round);
    if (!tiling_.unrolls) shader_.repeat(tiling_.rounds(sizes_), add_round, shader::Unroll::never);
    std::vector<F32> values;
    for (const shader::Variable<float>& sum : sums) values.push_back(sum.get());
    return values;
  }

  /// `before` is the last part of each row's old state.
  std::vector<State> advance(const Expr& step, const std::vector<F32>& before, const Source& hidden) {
    const Bool is_upper = shader_.less(0, op_.is_stacked ? layer_ : 0);
    const Expr lower = shader_.named(max(layer_ - 1, 0), std::max<int64_t>(sizes_.layers - 1, 1));
    std::vector<F32> inputs;
    for (const Expr& row : rows_) {
      for (int gate = 0; gate < op_.gates(); ++gate) {
        const Expr column = unit_ + gate * sizes_.width;
        const F32 given =
            context_.load(Recurrence::input_gates, {op_.is_stacked ? 0 : layer_, step, row, column}).f32();
        inputs.push_back(op_.is_stacked
                             ? select(is_upper, context_.load(Recurrence::input_biases, {lower, column}).f32(), given)
                             : given);
      }
    }
    std::vector<F32> sums = partial_sums(Recurrence::hidden_weights, layer_, hidden, shader_.boolean(true));
    // A GRU's third gate needs the two shares apart.
    std::vector<size_t> apart;
    if (op_.is_stacked) {
      const Source below = [&](const Expr& row, const Expr& k) { return saved(address(round_, lower, row, 0, k)); };
      const std::vector<F32> more = partial_sums(Recurrence::input_weights, lower, below, is_upper);
      for (size_t i = 0; i < more.size(); ++i) {
        if (op_.cell == Cell::gru && i % 3 == 2) {
          apart.push_back(i);
          sums.push_back(more[i]);
        } else {
          sums[i] = sums[i] + more[i];
        }
      }
    }
    std::vector<F32> biases;
    for (int gate = 0; gate < op_.gates(); ++gate)
      biases.push_back(context_.load(Recurrence::hidden_biases, {layer_, unit_ + gate * sizes_.width}).f32());
    sums = team_.reduce(sums, Combine::sum);
    for (size_t i = 0; i < apart.size(); ++i) inputs[apart[i]] = inputs[apart[i]] + sums[inputs.size() + i];
    for (size_t i = 0; i < inputs.size(); ++i) sums[i] = sums[i] + biases[i % biases.size()];
    std::vector<State> states;
    for (size_t row = 0; row < rows_.size(); ++row)
      states.push_back(apply_gates(&inputs[row * op_.gates()], &sums[row * op_.gates()], before[row]));
    return states;
  }

  State apply_gates(const F32* input, const F32* hidden, F32 before) const {
    const auto gate = [&](int which) { return input[which] + hidden[which]; };
    if (op_.cell == Cell::tanh) return {math::tanh(gate(0))};
    if (op_.cell == Cell::relu) return {math::maximum(gate(0), shader_.f32(0))};
    if (op_.cell == Cell::gru) {
      const F32 fresh = math::tanh(input[2] + math::sigmoid(gate(0)) * hidden[2]);
      return {(before - fresh) * math::sigmoid(gate(1)) + fresh};
    }
    const F32 cell = math::sigmoid(gate(1)) * before + math::sigmoid(gate(0)) * math::tanh(gate(2));
    return {math::sigmoid(gate(3)) * math::tanh(cell), cell};
  }

  Context& context_;
  Shader& shader_;
  Sizes sizes_;
  Recurrence op_;
  Tiling tiling_;
  Index place_;
  Expr layer_, own_, unit_, lane_;
  U32 round_;  ///< How many dispatches this layer has had.
  Team team_;
  std::vector<Expr> rows_;
};

Recipe recipe_of(const Problem& problem, const Sizes& sizes, const Tiling& tiling) {
  const int64_t steps = problem.now(sizes.steps);
  const int64_t batch = problem.now(sizes.batch);
  const auto write = [tiling](Context& context) {
    RecurrenceWriter writer(context, tiling);
    tiling.is_resident ? writer.write_many_steps() : writer.write_one_step();
  };
  const Stage stage{.threads = static_cast<uint32_t>(tiling.threads),
                    .groups = element_count(tiling.grid(sizes)),
                    .body = write,
                    .uses_subgroups = can_shuffle(problem.capabilities, tiling.threads),
                    .repeats = divide_up(steps, tiling.steps) + (sizes.op.is_stacked ? sizes.layers - 1 : 0)};
  const int64_t products = sizes.op.is_stacked ? 2 * sizes.layers - 1 : sizes.layers;
  return {fmt::format("{} teams of {}x{} rows {}", tiling.is_resident ? "resident" : "stepwise",
                      tiling.threads / tiling.team, tiling.team, tiling.rows),
          {stage},
          {{2 * sizes.layers * batch * sizes.op.parts() * sizes.width * 4}},
          2.0 * static_cast<double>(products * sizes.weights()) * static_cast<double>(steps * batch)};
}

std::vector<Tiling> resident_tilings(const Problem& problem, const Sizes& sizes) {
  const GpuFamily& family = problem.family();
  const int64_t most_threads =
      std::min<int64_t>(problem.capabilities.max_threads, family.has_register_budget() ? 256 : 512);
  std::vector<Tiling> tilings;
  for (int64_t team = 8; team > 0 && !sizes.op.is_stacked; team /= 2) {
    const int64_t threads = round_up(sizes.width * team, std::max<int64_t>(problem.capabilities.subgroup_size, 32));
    Tiling tiling{threads, team, 1, true};
    if (threads > most_threads || (team > 1 && tiling.rounds(sizes) < 2)) continue;
    const int64_t registers = tiling.rounds(sizes) * sizes.vector_width * sizes.op.gates() + 44;
    tiling.unrolls = !family.has_register_budget() && !family.compiles_slowly &&
                     registers <= std::min<int64_t>(family.registers, family.unit.registers / threads);
    const auto affordable = static_cast<int64_t>(family.submission_flops) / (16 * sizes.weights());
    tiling.steps = std::clamp<int64_t>(affordable, 1, most_loop_rounds / (tiling.rounds(sizes) + 2));
    // Once the weights fit in registers, a smaller team has fewer shuffles to wait for.
    tilings.insert(tiling.unrolls ? tilings.begin() : tilings.end(), tiling);
  }
  return tilings;
}

std::vector<Tiling> stepwise_tilings(const Problem& problem, const Sizes& sizes) {
  const GpuFamily& family = problem.family();
  const int64_t most_rows = family.has_few_registers() ? 2 : 4;
  const int64_t batch = problem.now(sizes.batch);
  const int64_t rows = batch >= most_rows ? most_rows : (sizes.batch.is_constant() ? batch : 1);
  const int64_t subgroup = std::max<int64_t>(problem.capabilities.subgroup_size, 16);
  const int64_t largest = std::min({subgroup, int64_t{32}, power_of_two_above(sizes.width / sizes.vector_width)});
  std::vector<Tiling> tilings;
  for (const auto& [threads, team] : {std::pair{128, largest}, {64, largest}, {128, largest / 2}}) {
    Tiling tiling{threads, team, rows, false};
    if (team == 0) continue;
    tiling.unrolls = !family.has_register_budget() && !family.compiles_slowly && tiling.rounds(sizes) <= 4;
    tilings.push_back(tiling);
  }
  if (batch >= 16 && !family.has_register_budget()) {
    for (const int64_t team : {32, 16, 8}) tilings.push_back({128, team, 8, false});
  }
  if (rows > 1) tilings.push_back({128, largest, 1, false});
  return tilings;
}

}  // namespace

std::vector<Recipe> recurrence_recipes(const Problem& problem) {
  const Sizes sizes(problem.node());
  std::vector<Tiling> tilings = stepwise_tilings(problem, sizes);
  const std::vector<Tiling> resident = resident_tilings(problem, sizes);
  tilings.insert(sizes.weights() <= most_resident_weights ? tilings.begin() : tilings.end(), resident.begin(),
                 resident.end());
  std::vector<Recipe> recipes;
  for (const Tiling& tiling : tilings) recipes.push_back(recipe_of(problem, sizes, tiling));
  return recipes;
}

}  // namespace pumice::kernels
