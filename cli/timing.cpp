#include "timing.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace pumice::cli {
namespace {

std::vector<double> time_for(double seconds, size_t fewest, const std::function<void()>& run) {
  std::vector<double> times;
  for (const auto start = Clock::now(); times.size() < fewest || milliseconds_since(start) < seconds * 1e3;) {
    const auto before = Clock::now();
    run();
    times.push_back(milliseconds_since(before));
  }
  std::sort(times.begin(), times.end());
  return times;
}

Binding bind(Model& model, const std::vector<Tensor>& inputs, Residence residence) {
  std::vector<DeviceTensor> tensors;
  for (const Tensor& input : inputs) {
    // The host reads a Python number that the plan depends on.
    const bool is_scalar = model.inputs().at(tensors.size()).is_scalar;
    tensors.emplace_back(model.shared_device(), input.dtype(), input.shape(), is_scalar ? Residence::mapped : residence)
        .upload(input);
  }
  return model.bind(tensors, residence);
}

void require_same_bits(Model& model, const std::vector<Tensor>& inputs, Binding& binding) {
  model.reset();
  const std::vector<Tensor> expected = model.run(inputs);
  model.reset();
  binding.run();
  for (size_t i = 0; i < expected.size(); ++i) {
    const DeviceTensor& output = binding.outputs()[i];
    const Tensor actual = output.is_mapped() ? output.host() : output.download();
    const bool is_widened = actual.dtype() != expected[i].dtype();
    if (is_widened ? !std::ranges::equal(actual.elements<float>(), expected[i].elements<double>(),
                                         [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); })
                   : !std::equal(actual.data(), actual.data() + actual.byte_count(), expected[i].data())) {
      throw Error(ErrorKind::internal, "output " + std::to_string(i) + " differs between a bound run and a plain one");
    }
  }
}

}  // namespace

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<double> time_runs(const Arguments& arguments, const std::function<void()>& run) {
  time_for(arguments.warmup_seconds, 0, run);
  return time_for(arguments.seconds, 3, run);
}

ZeroCopyTimes time_zero_copy(const Arguments& arguments, Model& model, const std::vector<Tensor>& inputs) {
  const auto median = [&](const std::function<void()>& run) {
    const std::vector<double> times = time_runs(arguments, run);
    return times[times.size() / 2];
  };
  std::array mapped{bind(model, inputs, Residence::mapped), bind(model, inputs, Residence::mapped)};
  Binding on_device = bind(model, inputs, Residence::device);
  require_same_bits(model, inputs, mapped[0]);
  require_same_bits(model, inputs, on_device);
  ZeroCopyTimes times{median([&] { mapped[0].run(); }), median([&] { on_device.run(); })};
  for (Binding& binding : mapped) binding.start();
  times.overlapped_ms = median([&] {
                          for (Binding& binding : mapped) binding.start();
                        }) /
                        2;
  for (Binding& binding : mapped) binding.wait();
  return times;
}

}  // namespace pumice::cli
