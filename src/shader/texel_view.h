// A uniform texel buffer, which shows the bytes of a storage buffer to the texture unit.
#pragma once

#include <cstdint>

namespace pumice::shader {

/// Every device has these.
enum class TexelFormat : uint8_t { word, two_words, four_words, four_halves };

struct TexelView {
  uint32_t binding;  ///< Of the storage buffer.
  TexelFormat format;
  bool operator==(const TexelView&) const = default;
};

/// The least that a device may allow in one shader.
constexpr uint32_t most_texel_views = 16;

}  // namespace pumice::shader
