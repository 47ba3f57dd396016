// A .pte file, from its bytes to a graph of primitives. What follows the mark "DATA" is its .ptd file.
#include <algorithm>

#include "aten/executorch/lower_method.h"
#include "formats/executorch/pte.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  const std::span<const std::byte> bytes = fuzz::as_bytes(data, size);
  const size_t mark = std::min(std::string_view(reinterpret_cast<const char*>(data), size).rfind("DATA"), size);
  const auto file = std::make_shared<const MappedFile>(bytes.first(mark), nullptr);
  std::vector<std::shared_ptr<const MappedFile>> data_files;
  if (mark < size) data_files.push_back(std::make_shared<const MappedFile>(bytes.subspan(mark + 4), nullptr));
  return fuzz::survives([&] {
    aten::executorch::lower_method(formats::executorch::read_pte(file, "", data_files));
    formats::executorch::read_slots(file, "");
  });
}
