// An ONNX model, from its bytes to a graph of primitives.
#include "aten/onnx/lower_model.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  const auto file = std::make_shared<const MappedFile>(fuzz::as_bytes(data, size), nullptr);
  // External data whose location is "(memory)" is read from the file itself.
  return fuzz::survives([&] { aten::onnx::lower_model(formats::onnx::read_model(file, {file})); });
}
