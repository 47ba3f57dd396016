#include "aten/import.h"

#include <filesystem>

#include "aten/executorch/lower_method.h"
#include "aten/lower_program.h"
#include "base/error.h"
#include "formats/executorch/pte.h"
#include "formats/pt2.h"

namespace pumice::aten {
namespace {

Imported import_pte(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                    const std::vector<std::string>& data_paths) {
  std::vector<std::shared_ptr<const MappedFile>> data_files;
  for (const std::string& path : data_paths) data_files.push_back(MappedFile::open(path));
  if (data_paths.empty() && file->path().ends_with(".pte")) {
    std::string neighbour = file->path();
    neighbour.back() = 'd';
    if (std::error_code ignored; std::filesystem::exists(neighbour, ignored))
      data_files.push_back(MappedFile::open(neighbour));
  }
  formats::executorch::Method method = formats::executorch::read_pte(file, name, data_files);
  const bool is_half = method.is_half;
  return {executorch::lower_method(std::move(method)), is_half};
}

}  // namespace

Imported import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method,
                     const std::vector<std::string>& data_files) {
  try {
    if (formats::executorch::is_pte(file->bytes())) return import_pte(file, method, data_files);
    if (!data_files.empty()) fail(ErrorKind::invalid_argument, "only a .pte file has data files");
    return {lower_program(formats::read_pt2(file, method))};
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", file->path(), error.what());
  }
}

}  // namespace pumice::aten
