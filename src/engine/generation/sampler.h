// Draws tokens from logits that stay on the device.
#pragma once

#include "engine/generation/fixed_call.h"
#include "engine/generation/sampler_graph.h"
#include "pumice/generator.h"

namespace pumice::engine {

/// Throws `ErrorKind::invalid_argument`, naming the option.
void require_valid(const GenerationOptions& options);

class Sampler {
 public:
  /// `logits` is the output of `language_model`.
  Sampler(std::shared_ptr<Engine> language_model, FixedTensor logits, DType dtype, std::vector<int64_t> shape);

  /// Begins an answer. No draw may be under way for this or for `penalize`.
  void configure(const GenerationOptions& options);
  void penalize(int64_t token);
  /// Starts the draw of the token at `position`, from what the runs that were started before it leave in the logits.
  void start(int64_t position);
  int64_t finish();
  /// Waits for a draw that nobody wants.
  void abandon();

 private:
  void start_draw(float pivot);

  std::shared_ptr<Engine> language_model_;
  DType dtype_;
  std::vector<int64_t> shape_;
  FixedTensor logits_, parameters_, occurred_, draw_;
  GenerationOptions options_;
  SamplerKind kind_;
  std::optional<FixedCall> call_;
  uint32_t position_ = 0, attempt_ = 0;
};

}  // namespace pumice::engine
