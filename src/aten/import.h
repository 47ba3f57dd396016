// From a model file to a graph of primitives.
#pragma once

#include <filesystem>
#include <string>

#include "base/mapped_file.h"
#include "graph/graph.h"

namespace pumice::aten {

/// Reads and lowers `method` (if empty, the file's first). The graph's constants keep the file mapped.
/// Throws `ErrorKind::invalid_file`, or `ErrorKind::unsupported` with every op that cannot be lowered.
Graph import_file(const std::filesystem::path& path, const std::string& method = "");
Graph import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method);

}  // namespace pumice::aten
