#pragma once

#include <stdexcept>
#include <string>

#include "pumice/export.h"

namespace pumice {

enum class ErrorKind {
  invalid_argument,  ///< A bad option, or an input that the model does not accept.
  invalid_file,      ///< A file that is missing, unreadable or damaged.
  unsupported,       ///< A valid model that uses something Pumice cannot lower.
  device,            ///< No usable device, or the model exceeds the device's limits.
  out_of_memory,
  device_lost,
  timeout,
  cancelled,
  internal,  ///< A fault in Pumice itself.
};

/// The base of all that Pumice throws.
class PUMICE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ~Error() override;
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace pumice
