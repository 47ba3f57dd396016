// What the fuzzers share.
#pragma once

#include <cstdint>
#include <span>

#include "pumice/error.h"

namespace pumice::fuzz {

inline std::span<const std::byte> as_bytes(const uint8_t* data, size_t size) {
  return std::as_bytes(std::span(data, size));
}

/// `read` may refuse its input with an error that blames the input. Any other exception is a finding.
template <class Read>
int survives(const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
  }
  return 0;
}

}  // namespace pumice::fuzz
