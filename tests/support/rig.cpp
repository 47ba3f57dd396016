#include "support/rig.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "vulkan/recording.h"

namespace pumice::test {
namespace {

/// Whether `command` succeeds with `input` on its standard input. What it prints goes to ours.
bool succeeds(const std::string& command, const std::vector<uint32_t>& input = {}) {
  FILE* pipe = popen(command.c_str(), "w");  // NOLINT(cert-env33-c)
  if (pipe == nullptr) return false;
  const bool written = input.empty() || fwrite(input.data(), sizeof(uint32_t), input.size(), pipe) == input.size();
  return pclose(pipe) == 0 && written;
}

void dump(const plan::Dispatch& dispatch) {
  const std::string folder = environment("PUMICE_TEST_DUMP");
  if (folder.empty()) return;
  const std::vector<uint32_t>& words = dispatch.module->words;
  std::ofstream(fmt::format("{}/{}-{:016x}.spv", folder, dispatch.kernel, dispatch.module->hash), std::ios::binary)
      .write(reinterpret_cast<const char*>(words.data()), std::ssize(words) * 4);
}

std::vector<Tensor> read_outputs(const plan::Plan& plan, const vulkan::Workspace& workspace) {
  std::vector<Tensor> outputs;
  for (const plan::Transfer& transfer : plan.outputs) {
    Tensor& output = outputs.emplace_back(transfer.dtype, transfer.shape);
    if (output.byte_count() == 0) continue;
    const vulkan::Buffer& buffer = workspace.host_buffer(transfer.region);
    buffer.invalidate();
    std::memcpy(output.data(), buffer.mapped() + transfer.region.offset, output.byte_count());
  }
  return outputs;
}

void write_inputs(const plan::Plan& plan, const vulkan::Workspace& workspace, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Region& region = plan.inputs.at(i).region;
    if (region.size == 0) continue;
    std::byte* place = workspace.host_buffer(region).mapped() + region.offset;
    std::memset(place, 0xff, region.size);
    std::memcpy(place, inputs[i].data(), inputs[i].byte_count());
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

bool has_validator() {
  static const bool found = succeeds("spirv-val --version >/dev/null 2>&1");
  return found;
}

bool is_valid(const plan::Module& module, const Capabilities& capabilities) {
  return succeeds(fmt::format("spirv-val --target-env {} -", capabilities.matrix ? "vulkan1.2" : "vulkan1.1"),
                  module.words);
}

struct Rig::Parts {
  Parts(const std::string& emulate, bool validate)
      : has_layer(validate),
        device({.device = environment("PUMICE_TEST_DEVICE"), .emulate = emulate, .validate = validate}, log),
        store(device, "", log) {}

  std::shared_ptr<const vulkan::Pipeline> build(const plan::Dispatch& dispatch) {
    dump(dispatch);
    if (has_validator() && !is_valid(*dispatch.module, device.adapter().capabilities)) {
      fail(ErrorKind::internal, "spirv-val refuses {} {}", dispatch.kernel, dispatch.variant);
    }
    return store.get(*dispatch.module);
  }

  bool has_layer;
  std::string complaints;
  Log log{[this](LogLevel level, std::string_view message) {
    if (level >= LogLevel::warning && message.starts_with("validation")) complaints.append(message).append("\n");
  }};
  vulkan::Device device;
  vulkan::PipelineStore store;
};

Rig::Rig(const std::string& emulate) {
  try {
    parts_ = std::make_unique<Parts>(emulate, true);
  } catch (const Error&) {
    parts_ = std::make_unique<Parts>(emulate, false);
  }
}

Rig::~Rig() = default;

const Capabilities& Rig::capabilities() const { return parts_->device.adapter().capabilities; }

std::string Rig::missing_tools() const {
  return std::string(parts_->has_layer ? "" : "the validation layer; ") + (has_validator() ? "" : "spirv-val; ");
}

std::vector<Tensor> Rig::run(const plan::Residents& residents, const plan::Plan& plan,
                             const std::vector<Tensor>& inputs, int steps) {
  vulkan::PipelineSet pipelines;
  for (const plan::Dispatch& dispatch : plan.dispatches) {
    if (!pipelines.contains(dispatch.module->hash)) pipelines[dispatch.module->hash] = parts_->build(dispatch);
  }
  const vulkan::Patience patience;
  vulkan::Workspace workspace(parts_->device, false);
  workspace.fill(plan::Arena::weights, residents.weight_buffers, residents.weights, patience, [] {});
  const auto reset = [&] {
    workspace.fill(plan::Arena::state, residents.state_buffers, residents.states, patience, [] {});
  };
  reset();
  workspace.grow(plan, true, patience);
  vulkan::Recording recording(parts_->device, plan, {plan, workspace}, pipelines, {.poison = true});
  write_inputs(plan, workspace, inputs);
  const auto replay = [&] {
    for (int step = 0; step < steps; ++step) recording.replay(patience);
    return read_outputs(plan, workspace);
  };
  const std::vector<Tensor> first = replay();
  reset();
  std::vector<Tensor> second = replay();
  if (!parts_->complaints.empty()) fail(ErrorKind::internal, "{}", std::exchange(parts_->complaints, ""));
  for (size_t i = 0; i < first.size(); ++i) {
    if (std::memcmp(first[i].data(), second[i].data(), first[i].byte_count()) != 0) {
      fail(ErrorKind::internal, "output {} differs between two runs", i);
    }
  }
  return second;
}

}  // namespace pumice::test
