// The loop behind `Generator`. A token is handed out after the step that reads it was started, so that the caller's
// work on it overlaps with the device's.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/generation/decoder.h"
#include "engine/generation/sampler.h"

namespace pumice::engine {

class Runtime;

/// Thread-safe. The methods are documented at `Generator`.
class GenerationLoop {
 public:
  explicit GenerationLoop(std::shared_ptr<Engine> engine);

  void start(std::span<const int64_t> prompt, const GenerationOptions& options);
  std::optional<int64_t> next();
  void reset();
  void stop() { is_stopping_ = true; }

  FinishReason finish_reason() const { return finish_reason_; }
  int64_t context_length() const { return decoder_.context_length; }
  int64_t reused_tokens() const { return reused_tokens_; }
  Runtime& runtime() const;

 private:
  void require_prompt(std::span<const int64_t> prompt) const;
  void settle();
  void empty_cache();
  void keep_common_start(std::span<const int64_t> prompt);
  FinishReason reason_to_finish() const;
  void read_chunk();
  void start_step();
  void start_draw();
  std::optional<int64_t> advance();

  std::shared_ptr<Engine> engine_;
  Decoder decoder_;
  FixedTensor token_, position_, logits_;
  FixedCall step_;
  Sampler sampler_;

  std::mutex mutex_;
  /// The prompt and the answer so far. The first `cached_` are in the model's state, or on their way there.
  std::vector<int64_t> tokens_;
  int64_t cached_ = 0;
  int64_t tokens_left_ = 0;
  bool is_answering_ = false;
  /// False after a failure, when the state may hold anything.
  bool is_cache_sound_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<FinishReason> finish_reason_ = FinishReason::none;
  std::atomic<int64_t> reused_tokens_ = 0;
};

}  // namespace pumice::engine
