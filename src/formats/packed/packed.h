// Pumice's own files: graphs of primitives, with their weights folded, cast and rounded, for any device.
#pragma once

#include <functional>
#include <map>

#include "base/mapped_file.h"
#include "graph/graph.h"

namespace pumice::formats::packed {

struct Method {
  std::string name;
  Graph graph;
  size_t shared_states = 0;
  bool is_half = false;
};

/// What was done to the weights of all methods.
struct Rounding {
  int weight_bits = 0;
  std::vector<std::string> keep_fp32;
  bool is_half = false;  ///< Of any method. The writer learns it from those.
};

bool is_packed(std::span<const std::byte> bytes);

/// All of it throws `ErrorKind::invalid_file` for damage. Thread-safe.
class Reader {
 public:
  /// Verifies the index, but reads no block. Throws `ErrorKind::unsupported` for a later version.
  explicit Reader(std::shared_ptr<const MappedFile> file);

  std::vector<std::string> method_names() const;
  /// If `name` is empty, the first. Its constants borrow the file's bytes.
  Method method(const std::string& name) const;
  Rounding rounding() const;
  std::vector<std::string> attachment_names() const;
  std::optional<std::string> attachment(std::string_view name) const;
  /// Reads the whole file.
  void verify_checksums() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

/// A node that is stored as its elements, and not as the work that gives them.
struct Weight {
  /// The elements in the node's dtype, or else as halves or as `to_nibbles` gives them.
  std::function<Tensor()> elements;
  bool is_half = false;
  std::optional<int64_t> nibble_base;
};

/// Holds one weight in memory at a time.
class Writer {
 public:
  explicit Writer(std::function<void(std::span<const std::byte>)> write);
  ~Writer();

  /// `weights` must cover the constants that the rest of the graph reads. Earlier methods' equal weights serve again.
  void add_method(const Method& method, const std::map<NodeId, Weight>& weights);
  void add_attachment(const std::string& name, std::string_view contents);
  void finish(const Rounding& rounding);

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

}  // namespace pumice::formats::packed
