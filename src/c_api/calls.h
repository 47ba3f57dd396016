// What the C interface's functions share: handles, and errors as statuses.
#pragma once

#include <mutex>

#include "base/error.h"
#include "pumice/c_api.h"
#include "pumice/model.h"

struct pumice_model {
  pumice::Model model;
  std::mutex mutex;
  /// The attachments whose names or bytes were handed out.
  std::map<std::string, std::optional<std::string>> attachments;
};

namespace pumice::c_api {

/// Keeps the message for `pumice_last_error`.
pumice_status remember(pumice_status status, const char* message) noexcept;

template <class Call>
pumice_status guarded(const Call& call) noexcept {
  try {
    call();
    return PUMICE_OK;
  } catch (const Error& error) {
    return remember(static_cast<pumice_status>(static_cast<int>(error.kind()) + 1), error.what());
  } catch (const std::bad_alloc&) {
    return remember(PUMICE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return remember(PUMICE_INTERNAL, error.what());
  }
}

template <class T>
T& need(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::invalid_argument, "{} is NULL", name);
  return *pointer;
}

template <class T>
std::span<T> need(T* items, size_t count, const char* name) {
  return {count > 0 ? &need(items, name) : items, count};
}

}  // namespace pumice::c_api
