// A delegate's blob by itself, as the ExecuTorch backend reads it: ExecuTorch's Vulkan graph, or Pumice's own.
#include "aten/executorch/lower_method.h"
#include "aten/lower_program.h"
#include "formats/executorch/pumice_blob.h"
#include "formats/executorch/vulkan_blob.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  namespace et = formats::executorch;
  static const std::vector<std::byte> weights(size_t{1} << 14U, std::byte{1});
  const et::Storage bytes{fuzz::as_bytes(data, size)};
  return fuzz::survives([&] {
    if (size > 0 && data[0] == 'P') {
      aten::lower_program(et::read_pumice_blob(bytes).program);
      return;
    }
    const et::VulkanBlob blob(bytes, [](const std::string& /*key*/) { return et::Storage{weights}; });
    unstable::Signature signature = blob.signature();
    // The header starts with four bytes that nothing reads. They choose how the blob is called.
    for (unstable::Signature::Operand& input : signature.inputs) input.is_dynamic = (data[1] & 1U) != 0;
    if ((data[1] & 2U) != 0 && !signature.outputs.empty()) signature.outputs.erase(signature.outputs.begin());
    aten::executorch::lower_method(blob.read_alone(signature));
  });
}
