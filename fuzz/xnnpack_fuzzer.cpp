// An XNNPACK delegate's blob by itself, with inputs of the sizes that it declares.
#include "aten/executorch/lower_method.h"
#include "formats/executorch/xnnpack_blob.h"
#include "formats/executorch/xnnpack_values.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  namespace et = formats::executorch;
  static const std::vector<std::byte> weights(size_t{1} << 14U, std::byte{1});
  const auto named = [](const std::string& /*key*/) { return et::Storage{weights}; };
  const et::Storage blob{fuzz::as_bytes(data, size)};
  return fuzz::survives([&] {
    et::Builder builder;
    const et::XnnpackValues values(blob, named, builder);
    std::map<size_t, formats::Argument> inputs;
    for (const auto& [id, position] : values.arguments(false)) {
      inputs[position] = {builder.declare_tensor(values.real_dtype(id), values.sizes(id))};
      builder.program.inputs.push_back({"input", inputs[position]});
    }
    for (const auto& [position, output] :
         et::read_xnnpack_blob(blob, named, builder, [&](size_t at) { return inputs[at]; }))
      builder.program.outputs.push_back(output);
    aten::executorch::lower_method({std::move(builder.program)});
  });
}
