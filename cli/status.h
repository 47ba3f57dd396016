// How the commands end.
#pragma once

#include <cstdio>
#include <new>

#include "pumice/error.h"

namespace pumice::cli {

enum Status : int { done = 0, check_failed = 1, bad_call = 2, device_cannot = 3, own_fault = 4 };

inline Status status_of(ErrorKind kind) {
  if (kind == ErrorKind::invalid_argument || kind == ErrorKind::invalid_file || kind == ErrorKind::unsupported) {
    return bad_call;
  }
  return kind == ErrorKind::internal ? own_fault : device_cannot;
}

/// Runs `work`, and turns what it throws into a message and an exit status.
template <class Work>
int exit_status(const char* command, const Work& work) {
  const auto report = [&](const char* message, Status status) {
    static_cast<void>(std::fprintf(stderr, "%s: error: %s\n", command, message));
    return status;
  };
  try {
    return work();
  } catch (const Error& error) {
    return report(error.what(), status_of(error.kind()));
  } catch (const std::bad_alloc&) {
    return report("the host is out of memory", device_cannot);
  } catch (const std::exception& error) {
    return report(error.what(), own_fault);
  }
}

}  // namespace pumice::cli
