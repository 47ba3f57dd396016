#include "aten/import.h"

#include "aten/executorch/lower_method.h"
#include "aten/interpreter.h"
#include "aten/lower_program.h"
#include "aten/onnx/lower_model.h"
#include "base/error.h"
#include "base/printable.h"
#include "formats/executorch/pte.h"
#include "formats/foreign.h"
#include "formats/pt2.h"
#include "front_ends.h"

namespace pumice::aten {
namespace {

[[maybe_unused]] inline Imported import_pte(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                                            const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  formats::executorch::Method method = formats::executorch::read_pte(file, name, data_files);
  const bool is_half = method.is_half;
  auto sharing = std::move(method.sharing);
  return {executorch::lower_method(std::move(method)), is_half, std::move(sharing)};
}

[[maybe_unused]] inline Imported import_onnx(const std::shared_ptr<const MappedFile>& file, const std::string& method,
                                             const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  if (!method.empty() && method != "forward")
    fail(ErrorKind::invalid_argument, "an ONNX model has no method '{}'", method);
  const formats::onnx::Model model = formats::onnx::read_model(file, data_files);
  return {.graph = onnx::lower_model(model), .more_files = {model.files.begin() + 1, model.files.end()}};
}

}  // namespace

Imported import_file(const std::shared_ptr<const MappedFile>& file, const std::string& method,
                     const std::vector<std::shared_ptr<const MappedFile>>& data_files) {
  try {
    if (formats::executorch::is_pte(file->bytes())) {
      if constexpr (reads_pte) return import_pte(file, method, data_files);
      formats::refuse_left_out(".pte files", "PUMICE_READS_PTE");
    }
    if (formats::is_onnx(file->bytes())) {
      if constexpr (reads_onnx) return import_onnx(file, method, data_files);
      formats::refuse_left_out("ONNX models", "PUMICE_READS_ONNX");
    }
    if (!data_files.empty()) fail(ErrorKind::invalid_argument, "only a .pte file or an ONNX model has data files");
    if constexpr (reads_pt2) return {lower_program(formats::read_pt2(file, method))};
    if (!formats::is_zip(file->bytes())) formats::refuse_foreign_file(file->bytes());
    formats::refuse_left_out(".pt2 files", "PUMICE_READS_PT2");
  } catch (const OpsRefused& error) {
    throw OpsRefused(fmt::format("cannot load '{}': {}", printable(file->path()), error.what()));
  } catch (const Error& error) {
    fail(error.kind(), "cannot load '{}': {}", file->path(), error.what());
  }
}

std::vector<std::string> method_names(const std::shared_ptr<const MappedFile>& file) {
  if constexpr (reads_pte) {
    if (formats::executorch::is_pte(file->bytes())) return formats::executorch::method_names(file);
  }
  if constexpr (reads_pt2) {
    if (!formats::is_onnx(file->bytes())) return formats::pt2_method_names(*file);
  }
  return {"forward"};
}

}  // namespace pumice::aten
