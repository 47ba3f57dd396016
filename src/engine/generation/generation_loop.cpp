#include "engine/generation/generation_loop.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "engine/engine.h"

namespace pumice::engine {

GenerationLoop::GenerationLoop(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)),
      decoder_(describe_decoder(engine_)),
      token_(Engine::as_model(engine_), DType::i64, {1, 1}, Residence::mapped),
      position_(Engine::as_model(engine_), DType::i64, {1}, Residence::mapped),
      logits_(Engine::as_model(engine_), engine_->outputs()[0].dtype, decoder_.logits_shape, Residence::device),
      step_(Engine::as_model(engine_), {token_, position_}, {logits_}),
      sampler_(engine_, logits_, engine_->outputs()[0].dtype, decoder_.logits_shape) {}

Runtime& GenerationLoop::runtime() const { return *engine_->runtime(); }

void GenerationLoop::require_prompt(std::span<const int64_t> prompt) const {
  if (prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt has no token");
  if (std::ssize(prompt) > decoder_.context_length) {
    fail(ErrorKind::invalid_argument, "the prompt has {} tokens, but the model's context holds {}", prompt.size(),
         decoder_.context_length);
  }
  for (const int64_t token : prompt) {
    if (token < 0 || token >= decoder_.vocabulary())
      fail(ErrorKind::invalid_argument, "the prompt has the token {}, but the vocabulary has {}", token,
           decoder_.vocabulary());
  }
}

/// Waits for the step that was started for an answer that has since been left.
void GenerationLoop::settle() {
  is_answering_ = false;
  const bool was_sound = std::exchange(is_cache_sound_, false);
  step_.wait();
  sampler_.abandon();
  is_cache_sound_ = was_sound;
}

void GenerationLoop::empty_cache() {
  cached_ = 0;
  is_cache_sound_ = false;
  engine_->reset();
  is_cache_sound_ = true;
}

/// The prompt's last token is always computed, for its logits.
void GenerationLoop::keep_common_start(std::span<const int64_t> prompt) {
  const auto cached = std::span(tokens_).first(cached_);
  const int64_t common = std::ranges::mismatch(cached, prompt.first(prompt.size() - 1)).in1 - cached.begin();
  if (!is_cache_sound_ || (decoder_.is_recurrent && common < cached_)) {
    empty_cache();
  } else {
    cached_ = common;
  }
}

void GenerationLoop::start(std::span<const int64_t> prompt, const GenerationOptions& options) {
  require_valid(options);
  require_prompt(prompt);
  const std::lock_guard lock(mutex_);
  is_stopping_ = false;
  finish_reason_ = FinishReason::none;
  settle();
  sampler_.configure(options);
  for (const int64_t token : prompt) sampler_.penalize(token);
  keep_common_start(prompt);
  tokens_.assign(prompt.begin(), prompt.end());
  reused_tokens_ = cached_;
  tokens_left_ = options.max_new_tokens;
  is_answering_ = true;
}

void GenerationLoop::reset() {
  const std::lock_guard lock(mutex_);
  if (is_answering_) finish_reason_ = FinishReason::stopped;
  settle();
  empty_cache();
}

FinishReason GenerationLoop::reason_to_finish() const {
  if (tokens_left_ == 0) return FinishReason::length;
  if (is_stopping_) return FinishReason::stopped;
  return std::ssize(tokens_) == decoder_.context_length ? FinishReason::context_full : FinishReason::none;
}

void GenerationLoop::start_step() {
  step_.wait();
  token_.host.elements<int64_t>()[0] = tokens_[cached_];
  position_.host.elements<int64_t>()[0] = cached_;
  step_.start();
  ++cached_;
}

void GenerationLoop::start_draw() {
  start_step();
  sampler_.start(cached_);
}

void GenerationLoop::read_chunk() {
  const int64_t length = std::min(std::ssize(tokens_) - 1 - cached_, decoder_.chunk_length);
  if (length == 1) {
    start_step();
    return;
  }
  // A model whose second input has a fixed size takes just the first position.
  Tensor positions(DType::i64, {engine_->inputs()[1].shape[0] == 1 ? 1 : length});
  std::iota(positions.elements<int64_t>().begin(), positions.elements<int64_t>().end(), cached_);
  engine_->run(std::array{Tensor::borrow(DType::i64, {1, length}, &tokens_[cached_]), positions});
  cached_ += length;
}

std::optional<int64_t> GenerationLoop::advance() {
  while ((finish_reason_ = reason_to_finish()) == FinishReason::none && cached_ < std::ssize(tokens_)) {
    if (cached_ + 1 < std::ssize(tokens_)) {
      read_chunk();
    } else {
      start_draw();
    }
  }
  if (finish_reason_ != FinishReason::none) return std::nullopt;
  const int64_t token = sampler_.finish();
  step_.wait();
  if (std::ranges::count(decoder_.stop_tokens, token) > 0) {
    finish_reason_ = FinishReason::stop_token;
    return std::nullopt;
  }
  tokens_.push_back(token);
  --tokens_left_;
  sampler_.penalize(token);
  if (reason_to_finish() == FinishReason::none) start_draw();
  return token;
}

std::optional<int64_t> GenerationLoop::next() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_answering_, false)) return std::nullopt;
  is_cache_sound_ = false;
  const std::optional<int64_t> token = advance();
  is_cache_sound_ = true;
  is_answering_ = token.has_value();
  return token;
}

}  // namespace pumice::engine
