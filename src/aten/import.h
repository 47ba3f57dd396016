// From a model file to a graph of primitives.
#pragma once

#include <string>

#include "base/mapped_file.h"
#include "graph/graph.h"

namespace pumice::aten {

struct Imported {
  Graph graph;
  bool is_half = false;  ///< The file asks for fp16.
};

/// Reads and lowers `method` (if empty, the file's first) of a .pt2 or .pte file. Without `data_files`, the latter
/// takes the .ptd file of its own name if there is one. The graph's constants keep the files mapped.
/// Throws `ErrorKind::invalid_file`, or `ErrorKind::unsupported` with every op that cannot be lowered.
Imported import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method = "",
                     const std::vector<std::string>& data_files = {});

}  // namespace pumice::aten
