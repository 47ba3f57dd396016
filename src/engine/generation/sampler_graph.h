// The graph that draws a token from a language model's logits.
//
// A draw is the Gumbel-max trick: the largest of logit / temperature plus noise. Top-p without top-k needs no sort. The
// graph also tells whether the token lies within the nucleus. If not, no token that is as unlikely does either, so the
// host draws again among the likelier ones. That is rejection sampling, and leaves the nucleus's exact distribution.
#pragma once

#include "graph/graph.h"

namespace pumice::engine {

/// What decides the graph. All other options are numbers that it reads.
struct SamplerKind {
  bool is_random = false;
  int64_t top_k = 0;
  bool has_top_p = false;
  bool has_penalty = false;
  bool operator==(const SamplerKind&) const = default;
};

/// The graph's second input, as int32 [6].
struct SamplerParameters {
  uint64_t key;
  float inverse_temperature, top_p, penalty;
  float pivot;  ///< Only greater logits can be drawn.
};

/// Its output, as int32 [3].
struct Draw {
  int32_t token;
  float logit;
  float excess;  ///< Above 0 if the token lies outside the nucleus.
};

/// It takes the logits, the parameters and, with a penalty, a bit for each token that has occurred, in int32 words.
Graph sampler_graph(DType dtype, const std::vector<int64_t>& logits_shape, const SamplerKind& kind);

}  // namespace pumice::engine
