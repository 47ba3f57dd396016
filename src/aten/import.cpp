#include "aten/import.h"

#include "aten/lower_program.h"
#include "base/error.h"
#include "formats/pt2.h"

namespace pumice::aten {

Graph import_file(const std::filesystem::path& path, const std::string& method) {
  return import_file(MappedFile::open(path.string()), method);
}

Graph import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method) {
  try {
    return lower_program(formats::read_pt2(file, method));
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", file->path(), error.what());
  }
}

}  // namespace pumice::aten
