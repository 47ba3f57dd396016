// Text generation over tokens, for the packed files that `pumice.LanguageModel` saves.
#pragma once

#include "pumice/model.h"

namespace pumice {

namespace engine {
class GenerationLoop;
}

/// The penalty, the temperature, top-k and top-p apply in that order, as in Transformers.
struct GenerationOptions {
  int64_t max_new_tokens = 256;
  /// 0 always takes the likeliest token.
  double temperature = 0;
  /// Draws from so many of the likeliest tokens; 0 means all.
  int64_t top_k = 0;
  /// Draws from the fewest of the likeliest tokens that together have this probability.
  double top_p = 1;
  /// Above 1, it makes the tokens of the prompt and of the answer less likely.
  double repetition_penalty = 1;
  uint64_t seed = 0;
};

enum class FinishReason : uint8_t {
  none,          ///< An answer is under way, or there was none, or it failed.
  stop_token,    ///< The model ended its answer.
  length,        ///< It has `max_new_tokens`.
  context_full,  ///< The prompt and the answer fill the context.
  stopped,       ///< By `stop`, or by the callback.
};
PUMICE_API std::string_view name_of(FinishReason reason);

/// Continues prompts with a causal language model. It has one answer under way at a time. The model's state is its
/// cache, so leave the model alone while a generator uses it.
class PUMICE_API Generator {
 public:
  /// Keeps the model alive. Throws unless it is a language model.
  explicit Generator(const Model& model);
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  /// Gives each new token to `on_token`, which returns whether to go on. A stop token is not given. The prompt is the
  /// whole conversation; the part of it that is already in the cache is not computed again.
  FinishReason generate(std::span<const int64_t> prompt, const GenerationOptions& options,
                        const std::function<bool(int64_t token)>& on_token);
  /// The same, token by token: `next` gives nothing once the answer has ended.
  void start(std::span<const int64_t> prompt, const GenerationOptions& options);
  std::optional<int64_t> next();
  FinishReason finish_reason() const;

  /// Ends the answer under way, from any thread, after the token or the part of the prompt that is being computed.
  void stop();
  /// Empties the cache.
  void reset();
  /// The most tokens that a prompt and its answer may have together.
  int64_t context_length() const;
  /// How many tokens of the last prompt were found in the cache.
  int64_t reused_tokens() const;

 private:
  std::shared_ptr<engine::GenerationLoop> loop_;
};

}  // namespace pumice
