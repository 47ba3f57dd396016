// What makes a model a language model: its inputs and output, and its attachment "generation.txt".
#pragma once

#include "pumice/model.h"

namespace pumice::engine {

struct Decoder {
  int64_t vocabulary() const { return logits_shape.back(); }

  int64_t context_length = 0;
  std::vector<int64_t> stop_tokens;
  /// Its state sums up all tokens so far, so it cannot go back to an earlier position.
  bool is_recurrent = false;
  /// The most tokens that one run is given.
  int64_t chunk_length = 1;
  /// For one token.
  std::vector<int64_t> logits_shape;
};

/// Throws, with what is missing.
Decoder describe_decoder(const std::shared_ptr<Engine>& engine);

}  // namespace pumice::engine
