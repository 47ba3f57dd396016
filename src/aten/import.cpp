#include "aten/import.h"

#include "aten/lower_program.h"
#include "base/error.h"
#include "formats/pt2.h"

namespace pumice::aten {

Graph import_file(const std::filesystem::path& path, const std::string& method) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path.string());
  try {
    return lower_program(formats::read_pt2(file, method));
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", path.string(), error.what());
  }
}

}  // namespace pumice::aten
