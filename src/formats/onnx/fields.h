// Reading protobuf's fields with protozero.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace pumice::formats::onnx {

using Message = protozero::pbf_reader;

[[noreturn]] inline void damaged(std::string_view what) {
  fail(ErrorKind::invalid_file, "it is a damaged ONNX model ({}); copy or export it again", what);
}

/// The keys of fields, for a switch on `Message::tag_and_type`.
constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::varint); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::fixed64); }
constexpr uint32_t delimited(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

inline std::string_view text_in(Message& message) {
  const protozero::data_view bytes = message.get_view();
  return {bytes.data(), bytes.size()};
}

/// Appends a repeated field's integers, whether it is packed or not.
inline void append_integers(Message& message, std::vector<int64_t>& integers) {
  if (message.wire_type() == protozero::pbf_wire_type::varint) return integers.push_back(message.get_int64());
  for (const int64_t integer : message.get_packed_int64()) integers.push_back(integer);
}

inline void append_floats(Message& message, std::vector<float>& reals) {
  if (message.wire_type() == protozero::pbf_wire_type::fixed32) return reals.push_back(message.get_float());
  for (const float real : message.get_packed_float()) reals.push_back(real);
}

}  // namespace pumice::formats::onnx
