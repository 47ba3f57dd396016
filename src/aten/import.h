// From a model file to a graph of primitives.
#pragma once

#include <string>

#include "base/mapped_file.h"
#include "formats/executorch/holding.h"
#include "graph/graph.h"

namespace pumice::aten {

struct Imported {
  Graph graph;
  bool is_half = false;  ///< The file asks for fp16.
  /// Set if the file was planned to share state between its methods. The shared buffers are the graph's first states.
  std::optional<formats::executorch::Sharing> sharing;
  /// The files that an ONNX model named for its weights.
  std::vector<std::shared_ptr<const MappedFile>> more_files;
};

/// Reads and lowers `method` (if empty, the file's first) of a .pt2, .pte or ONNX file. The graph's constants keep the
/// files mapped.
/// Throws `ErrorKind::invalid_file`, or `ErrorKind::unsupported` with every op that cannot be lowered.
Imported import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method = "",
                     const std::vector<std::shared_ptr<const MappedFile>>& data_files = {});

/// Of a file that `import_file` has read.
std::vector<std::string> method_names(const std::shared_ptr<const MappedFile>& file);

}  // namespace pumice::aten
