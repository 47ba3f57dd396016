// The files that a model was loaded from, and what the methods that are opened from that model have in common.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/mapped_file.h"
#include "engine/execution/executor.h"
#include "formats/executorch/holding.h"
#include "formats/packed/packed.h"

namespace pumice::engine {

class Engine;

/// Thread-safe.
class ModelFile : public std::enable_shared_from_this<ModelFile> {
 public:
  /// Without `options.data_files`, a .pte file takes the .ptd file of its own name if there is one.
  ModelFile(std::shared_ptr<const MappedFile> file, ModelOptions options);

  /// `open_device` is called once the file is read, and must give the same device for each method.
  std::shared_ptr<Engine> load(const std::string& method, const std::function<std::shared_ptr<Runtime>()>& open_device);
  /// Call it before and after reading weights. Throws `ErrorKind::invalid_file` if one of the files was overwritten.
  void require_unchanged() const;

  // These are documented at `Model`.
  void save(const std::string& path, const std::string& first_method, const SaveOptions& options);
  std::vector<std::string> attachment_names() const;
  std::string attachment(std::string_view name) const;
  void verify_checksums() const;

 private:
  bool is_mapped(const Tensor& tensor) const;
  void adopt_rounding();
  formats::packed::Method import(const std::string& method);
  void require_linked(formats::executorch::Sharing sharing);
  Settings settings_for(const formats::packed::Method& method) const;
  std::vector<std::string> methods_to_save(const std::string& first, const std::vector<std::string>& wanted) const;

  std::shared_ptr<const MappedFile> file_;
  std::vector<std::shared_ptr<const MappedFile>> data_files_, external_files_;
  ModelOptions options_;
  std::optional<formats::packed::Reader> packed_;
  std::atomic<bool> has_method_ = false;
  std::mutex mutex_;
  std::shared_ptr<SharedState> shared_state_;
  std::vector<formats::executorch::Sharing> sharers_;
};

}  // namespace pumice::engine
