// An archive stores the weights of each of its models anew. Reading a weight from an earlier model's equal copy lets
// the engine see that it is the same, and keep it on the device once.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

namespace pumice::formats {

class WeightDeduplicator {
 public:
  using Bytes = std::span<const std::byte>;

  /// `others` are entries of the same file that the model being read does not use.
  explicit WeightDeduplicator(const std::vector<Bytes>& others);

  /// The first of them that lies before `own` and equals it, or else `own`. None is given twice, since two mutable
  /// buffers that start equal are still two.
  Bytes find(Bytes own);

 private:
  /// By size and a sample of the contents, and then in the file's order.
  std::multimap<std::vector<size_t>, Bytes> others_;
};

}  // namespace pumice::formats
