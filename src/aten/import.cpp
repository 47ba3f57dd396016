#include "aten/import.h"

#include "aten/executorch/lower_method.h"
#include "aten/interpreter.h"
#include "aten/lower_program.h"
#include "base/error.h"
#include "base/printable.h"
#include "formats/executorch/pte.h"
#include "formats/pt2.h"

namespace pumice::aten {
namespace {

Imported import_pte(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                    const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  formats::executorch::Method method = formats::executorch::read_pte(file, name, data_files);
  const bool is_half = method.is_half;
  auto sharing = std::move(method.sharing);
  return {executorch::lower_method(std::move(method)), is_half, std::move(sharing)};
}

}  // namespace

Imported import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method,
                     const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  try {
    if (formats::executorch::is_pte(file->bytes())) return import_pte(file, method, data_files);
    if (!data_files.empty()) fail(ErrorKind::invalid_argument, "only a .pte file has data files");
    return {lower_program(formats::read_pt2(file, method))};
  } catch (const OpsRefused& error) {
    throw OpsRefused(fmt::format("cannot load '{}': {}", printable(file->path()), error.what()));
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", file->path(), error.what());
  }
}

}  // namespace pumice::aten
