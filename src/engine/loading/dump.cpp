#include "engine/loading/dump.h"

#include <map>

#include "passes/passes.h"

namespace pumice::engine {

std::vector<DumpFile> dump_stages(const Graph& graph, const Capabilities& capabilities, const Settings& settings,
                                  const plan::Plan& plan) {
  std::vector<DumpFile> files;
  passes::optimize(graph, capabilities, settings.precision(), settings.shared_states,
                   [&](std::string_view pass, const Graph& result) {
                     files.push_back({fmt::format("{:02}-{}.txt", files.size(), pass), to_string(result)});
                   });
  std::map<uint64_t, std::string> names;
  std::string list = "kernel\tworkgroups\tflops\tproblem\tvariant\tmodules\n";
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    const plan::Module& module = *dispatch.module;
    const auto [name, is_new] =
        names.emplace(module.hash, fmt::format("kernel-{:03}-{}.spv", names.size(), dispatch.kernel));
    if (is_new)
      files.push_back(
          {name->second, {reinterpret_cast<const char*>(module.words.data()), module.words.size() * sizeof(uint32_t)}});
    const auto [x, y, z] = dispatch.groups;
    list += fmt::format("{}\t{}\t{:.0f}\t{}\t{}\t{}\n", name->second, uint64_t{x} * y * z, dispatch.flops,
                        dispatch.problem, dispatch.variant, dispatch.origin);
  }
  files.push_back({"dispatches.tsv", std::move(list)});
  return files;
}

}  // namespace pumice::engine
