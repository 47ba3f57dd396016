#include "aten/import.h"

#include "base/error.h"

namespace pumice::aten {
Graph import_file(const std::filesystem::path&, const std::string&) { fail(ErrorKind::unsupported, "no importer yet"); }
}  // namespace pumice::aten
