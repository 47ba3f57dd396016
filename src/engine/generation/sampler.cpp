#include "engine/generation/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/threefry.h"
#include "engine/engine.h"

namespace pumice::engine {
namespace {

/// Below this, noise is less than the rounding of a scaled logit.
constexpr double least_temperature = 1e-6;

FixedTensor mapped_words(const std::shared_ptr<Engine>& engine, int64_t count) {
  return {Engine::as_model(engine), DType::i32, {count}, Residence::mapped};
}

SamplerKind kind_for(const GenerationOptions& options, int64_t vocabulary) {
  SamplerKind kind{.has_penalty = options.repetition_penalty != 1};
  if (options.temperature < least_temperature || options.top_k == 1) return kind;
  kind.is_random = true;
  kind.top_k = options.top_k < vocabulary ? options.top_k : 0;
  kind.has_top_p = options.top_p < 1;
  return kind;
}

}  // namespace

void require_valid(const GenerationOptions& options) {
  const auto require = [](bool holds, std::string_view name, std::string_view wanted, double value) {
    if (!holds) fail(ErrorKind::invalid_argument, "{} must be {}, not {}", name, wanted, value);
  };
  require(options.max_new_tokens >= 0, "max_new_tokens", "0 or more", static_cast<double>(options.max_new_tokens));
  require(options.temperature >= 0 && options.temperature <= 1e6, "temperature", "from 0 to 1e6", options.temperature);
  require(options.top_k >= 0, "top_k", "0 or more", static_cast<double>(options.top_k));
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", "from 0 to 1", options.top_p);
  require(options.repetition_penalty >= 1e-6 && options.repetition_penalty <= 1e6, "repetition_penalty",
          "from 1e-6 to 1e6", options.repetition_penalty);
}

Sampler::Sampler(std::shared_ptr<Engine> language_model, FixedTensor logits, DType dtype, std::vector<int64_t> shape)
    : language_model_(std::move(language_model)),
      dtype_(dtype),
      shape_(std::move(shape)),
      logits_(std::move(logits)),
      parameters_(mapped_words(language_model_, sizeof(SamplerParameters) / sizeof(int32_t))),
      occurred_(mapped_words(language_model_, (shape_.back() + 31) / 32)),
      draw_(mapped_words(language_model_, sizeof(Draw) / sizeof(int32_t))) {}

void Sampler::configure(const GenerationOptions& options) {
  options_ = options;
  std::ranges::fill(occurred_.host.elements<uint32_t>(), 0);
  const SamplerKind kind = kind_for(options, shape_.back());
  if (call_ && kind == kind_) return;
  call_.reset();
  kind_ = kind;
  Settings settings;
  settings.model.timeout = language_model_->settings().model.timeout;
  auto engine = make_process_bound<Engine>(sampler_graph(dtype_, shape_, kind), language_model_->runtime(), settings);
  std::vector<FixedTensor> inputs{logits_, parameters_};
  if (kind.has_penalty) inputs.push_back(occurred_);
  call_.emplace(Engine::as_model(std::move(engine)), std::move(inputs), std::vector{draw_});
}

void Sampler::penalize(int64_t token) { occurred_.host.elements<uint32_t>()[token / 32] |= 1U << (token % 32); }

void Sampler::start(int64_t position) {
  position_ = static_cast<uint32_t>(position);
  attempt_ = 0;
  start_draw(-HUGE_VALF);
}

void Sampler::start_draw(float pivot) {
  const auto key = threefry(std::bit_cast<std::array<uint32_t, 2>>(options_.seed), {position_, attempt_++});
  const SamplerParameters parameters{
      .key = std::bit_cast<uint64_t>(key),
      .inverse_temperature = static_cast<float>(1 / std::max(options_.temperature, least_temperature)),
      .top_p = static_cast<float>(options_.top_p),
      .penalty = static_cast<float>(options_.repetition_penalty),
      .pivot = pivot};
  std::memcpy(parameters_.host.data(), &parameters, sizeof(parameters));
  call_.value().start();
}

int64_t Sampler::finish() {
  for (Draw draw{};; start_draw(draw.logit)) {
    call_.value().wait();
    std::memcpy(&draw, draw_.host.data(), sizeof(draw));
    if (!std::isfinite(draw.logit)) {
      fail(ErrorKind::invalid_argument,
           "the model's logits for position {} are not finite; at fp16, `check` names the modules to keep in fp32",
           position_);
    }
    if (!(draw.excess > 0)) return draw.token;
  }
}

void Sampler::abandon() {
  if (call_) call_->wait();
}

}  // namespace pumice::engine
