// What each command does and prints.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "pumice/npy.h"
#include "session.h"
#include "timing.h"

namespace pumice::cli {
namespace {

using Json = nlohmann::ordered_json;

/// A driver's names need not be valid UTF-8.
std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Status print_json(const Json& json) {
  fmt::print("{}", dump(json));
  return done;
}

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) refuse("cannot write {}", path);
}

void write_dump(const std::string& folder, const std::vector<DumpFile>& files) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse("cannot make the folder {}: {}", folder, error.message());
  for (const DumpFile& file : files) write_file(folder + "/" + file.name, file.contents);
}

double mebibytes(uint64_t bytes) { return static_cast<double>(bytes) / (1U << 20U); }
double per_second(double amount, double milliseconds) { return milliseconds > 0 ? amount / milliseconds * 1e3 : 0; }

Json to_json(const std::optional<uint32_t>& count) { return count ? Json(*count) : Json(); }
std::string to_text(const std::optional<uint32_t>& count) { return count ? std::to_string(*count) : "-"; }

Json to_json(const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    list.push_back({{"name", spec.name},
                    {"dtype", name_of(spec.dtype)},
                    {"shape", spec.shape},
                    {"shape_text", spec.shape_text},
                    {"scalar", spec.is_scalar}});
  }
  return list;
}

Json to_json(const DispatchInfo& dispatch, bool is_timed) {
  Json json{{"kernel", dispatch.kernel},
            {"problem", dispatch.problem},
            {"variant", dispatch.variant},
            {"origin", dispatch.origin},
            {"barrier_before", dispatch.barrier_before},
            {"workgroups", dispatch.workgroups},
            {"flops", dispatch.flops},
            {"bytes", dispatch.bytes}};
  if (is_timed) {
    json["gpu_ms"] = dispatch.gpu_ms;
    json["flops_per_second"] = per_second(dispatch.flops, dispatch.gpu_ms);
    json["bytes_per_second"] = per_second(dispatch.bytes, dispatch.gpu_ms);
    json["registers"] = to_json(dispatch.registers);
    json["spills"] = to_json(dispatch.spills);
  }
  return json;
}

Json to_json(const std::vector<DispatchInfo>& dispatches, bool are_timed) {
  Json list = Json::array();
  for (const DispatchInfo& dispatch : dispatches) list.push_back(to_json(dispatch, are_timed));
  return list;
}

void print_specs(const char* title, const std::vector<TensorSpec>& specs) {
  fmt::print("{}:\n", title);
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorSpec& spec = specs[i];
    fmt::print("  {} {}: {}{}{}\n", i, spec.name, name_of(spec.dtype), spec.is_scalar ? " scalar" : spec.shape_text,
               spec.dtype == DType::f64 ? ", computed in float32" : "");
  }
}

void print_dispatches(const std::vector<DispatchInfo>& dispatches, bool are_timed) {
  fmt::print("{:>5} {}{:>7}  kernel | problem | variant | origin   (+ shares a wave with the one before)\n", "#",
             are_timed ? "       us  GFLOP/s     GB/s  regs spills " : "", "groups");
  for (size_t i = 0; i < dispatches.size(); ++i) {
    const DispatchInfo& item = dispatches[i];
    const std::string timing = fmt::format(
        "{:9.1f} {:8.0f} {:8.1f} {:>5} {:>6} ", item.gpu_ms * 1e3, per_second(item.flops, item.gpu_ms) * 1e-9,
        per_second(item.bytes, item.gpu_ms) * 1e-9, to_text(item.registers), to_text(item.spills));
    fmt::print("{:4}{} {}{:7}  {} | {} | {} | {}\n", i, item.barrier_before || i == 0 ? ' ' : '+',
               are_timed ? timing : "", item.workgroups, item.kernel, item.problem, item.variant, item.origin);
  }
}

void print_kernel_totals(const Profile& profile) {
  std::map<std::string, std::pair<int, double>> totals;
  double sum = 0;
  for (const DispatchInfo& dispatch : profile.dispatches) {
    ++totals[dispatch.kernel].first;
    totals[dispatch.kernel].second += dispatch.gpu_ms;
    sum += dispatch.gpu_ms;
  }
  fmt::print("\n");
  for (const auto& [kernel, total] : totals) fmt::print("{:9.3f} ms in {:4} {}\n", total.second, total.first, kernel);
  fmt::print("{:9.3f} ms in {:4} dispatches, each timed alone\n", sum, profile.dispatches.size());
  fmt::print("{:9.3f} ms for the whole plan, as it runs\n", profile.gpu_ms);
}

/// In Chrome's trace event format, with the dispatches end to end.
void write_trace(const std::string& path, const Profile& profile) {
  Json events = Json::array();
  double start = 0;
  for (const DispatchInfo& dispatch : profile.dispatches) {
    events.push_back({{"name", dispatch.kernel + " " + dispatch.origin},
                      {"cat", dispatch.kernel},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", dispatch.gpu_ms * 1e3},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", to_json(dispatch, true)}});
    start += dispatch.gpu_ms * 1e3;
  }
  write_file(path, dump({{"traceEvents", events}}));
}

std::string describe(const Fault& fault) {
  const DispatchInfo& dispatch = fault.dispatch;
  return fmt::format("first fault: {}, in dispatch {}\n  kernel: {}\n  variant: {}\n  modules: {}\n  {}\n",
                     name_of(fault.kind), fault.position, dispatch.problem, dispatch.variant, dispatch.origin,
                     fault.difference);
}

void save_case(const std::string& folder, const Fault& fault, const DeviceInfo& device) {
  write_npy(folder + "/expected.npy", fault.expected);
  write_npy(folder + "/actual.npy", fault.actual);
  for (size_t i = 0; i < fault.inputs.size(); ++i) write_npy(fmt::format("{}/input{}.npy", folder, i), fault.inputs[i]);
  for (size_t i = 0; i < fault.modules.size(); ++i) {
    const std::vector<uint32_t>& words = fault.modules[i];
    write_file(fmt::format("{}/kernel{}.spv", folder, i),
               {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)});
  }
  write_file(folder + "/case.txt", fmt::format("pumice {} on {} ({})\n{}\n{}", version(), device.name, device.driver,
                                               describe(fault), fault.graph));
}

Json to_json(const CheckReport& report) {
  Json json{{"passed", report.passed()},
            {"findings", Json::array()},
            {"fault", nullptr},
            {"avoided", to_json(report.avoided, false)},
            {"quantization_errors", report.quantization_errors},
            {"keep_fp32", report.keep_fp32}};
  for (const Finding& finding : report.findings)
    json["findings"].push_back({{"claim", finding.claim}, {"failure", finding.failure}});
  if (const auto& fault = report.fault) {
    json["fault"] = {{"kind", name_of(fault->kind)},
                     {"position", fault->position},
                     {"difference", fault->difference},
                     {"dispatch", to_json(fault->dispatch, false)}};
  }
  return json;
}

void print_check(const CheckReport& report, bool fixes) {
  for (const DispatchInfo& item : report.avoided)
    fmt::print("now avoiding the variant '{}' of {}\n", item.variant, item.problem);
  for (const auto& [claim, failure] : report.findings) {
    fmt::print("{} {}{}{}\n", failure.empty() ? "ok    " : "FAILED", claim, failure.empty() ? "" : ": ", failure);
  }
  for (size_t i = 0; i < report.quantization_errors.size(); ++i) {
    fmt::print("note   rounding the weights moves output {} by {:.2g} of its norm\n", i, report.quantization_errors[i]);
  }
  if (report.passed()) return;
  if (!report.keep_fp32.empty()) {
    if (report.fault) fmt::print("{}", describe(*report.fault));
    fmt::print("Add");
    for (const std::string& module : report.keep_fp32) fmt::print(" --keep-fp32 {}", module);
    fmt::print(", or use --precision fp32.\n");
    return;
  }
  if (!report.fault) {
    fmt::print(
        "Each kernel is right and stable by itself. Either the model amplifies rounding (near ties do), or the fault "
        "is rare (raise --repeat), or it lies in how kernels share memory.\n");
    return;
  }
  fmt::print("{}", describe(*report.fault));
  if (report.fault->kind == FaultKind::overflow) {
    fmt::print("Values there exceed fp16's 65504; name the module with --keep-fp32, or use --precision fp32.\n");
  } else {
    fmt::print("{}; --save-case DIR writes it out for a bug report.\n",
               fixes ? "No variant of this kernel works" : "--fix tries other variants");
  }
}

const char* precision_of(const Model& model) { return model.precision() == Precision::fp16 ? "fp16" : "fp32"; }

InputShapes shapes_of(const std::vector<Tensor>& inputs) {
  InputShapes shapes;
  for (const Tensor& input : inputs) shapes.emplace_back(input.shape());
  return shapes;
}

}  // namespace

Status run(const Arguments& arguments) {
  Model model = load(arguments);
  const std::vector<Tensor> inputs = read_inputs(arguments, model);
  if (arguments.tune) model.tune(inputs);
  const std::vector<Tensor> outputs = model.run(inputs);
  write_outputs(arguments, outputs);
  std::vector<TensorSpec> specs = model.outputs();
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].shape = outputs[i].shape();
    specs[i].shape_text = describe_shape(outputs[i].shape());
  }
  if (arguments.json) return print_json({{"device", model.device().name}, {"outputs", to_json(specs)}});
  print_specs("outputs", specs);
  if (arguments.output.empty()) fmt::print(stderr, "pumice: the outputs were not saved; give --output DIR for that\n");
  return done;
}

Status check(const Arguments& arguments) {
  Model model = load(arguments);
  const std::vector<Tensor> inputs = read_or_sample_inputs(arguments, model);
  if (arguments.tune) model.tune(inputs);
  const CheckReport report = model.check(inputs, {arguments.repeat, arguments.fix});
  if (arguments.json) {
    print_json(to_json(report));
  } else {
    print_check(report, arguments.fix);
  }
  if (report.fault && !arguments.save_case.empty()) save_case(arguments.save_case, *report.fault, model.device());
  return report.passed() ? done : check_failed;
}

Status inspect(const Arguments& arguments) {
  Model model = load(arguments);
  const InputShapes shapes = parse_shapes(arguments, model);
  if (arguments.tune) model.tune(model.sample_inputs(shapes));
  const Summary summary = model.summary(shapes);
  if (!arguments.dump.empty()) write_dump(arguments.dump, model.dump(shapes));
  const std::string hash = fmt::format("{:016x}", summary.plan_hash);
  if (arguments.json) {
    Json json{{"device", model.device().name},
              {"precision", precision_of(model)},
              {"inputs", to_json(model.inputs())},
              {"outputs", to_json(model.outputs())},
              {"dispatches", summary.dispatches.size()},
              {"pipelines", summary.pipelines},
              {"segments", summary.segments},
              {"weight_bytes", summary.weight_bytes},
              {"state_bytes", summary.state_bytes},
              {"activation_bytes", summary.activation_bytes},
              {"staging_bytes", summary.staging_bytes},
              {"plan_hash", hash},
              {"attachments", model.attachment_names()}};
    if (arguments.dispatches) json["plan"] = to_json(summary.dispatches, false);
    return print_json(json);
  }
  print_specs("inputs", model.inputs());
  print_specs("outputs", model.outputs());
  fmt::print("plan: {} dispatches of {} pipelines in {} segment{}, {}, hash {}\n", summary.dispatches.size(),
             summary.pipelines, summary.segments, summary.segments == 1 ? "" : "s", precision_of(model), hash);
  fmt::print("memory: weights {:.1f} MiB, state {:.1f} MiB, activations {:.1f} MiB, host staging {:.1f} MiB\n",
             mebibytes(summary.weight_bytes), mebibytes(summary.state_bytes), mebibytes(summary.activation_bytes),
             mebibytes(summary.staging_bytes));
  for (const std::string& name : model.attachment_names()) fmt::print("attachment: {}", dump(name));
  if (arguments.dispatches) print_dispatches(summary.dispatches, false);
  return done;
}

Status bench(const Arguments& arguments) {
  const auto start = Clock::now();
  Model model = load(arguments);
  double load_ms = milliseconds_since(start);
  const std::vector<Tensor> inputs = read_or_sample_inputs(arguments, model);
  const auto resumed = Clock::now();
  if (arguments.tune) model.tune(inputs);
  const std::vector<Tensor> outputs = model.run(inputs);
  load_ms += milliseconds_since(resumed);
  write_outputs(arguments, outputs);

  const std::vector<double> times = time_runs(arguments, [&] { model.run(inputs); });
  const ZeroCopyTimes bound = arguments.zero_copy ? time_zero_copy(arguments, model, inputs) : ZeroCopyTimes{};
  const double median = times[times.size() / 2];
  const double slow = times[times.size() * 9 / 10];
  const Summary summary = model.summary(shapes_of(inputs));
  double flops = 0;
  for (const DispatchInfo& dispatch : summary.dispatches) flops += dispatch.flops;
  if (arguments.json) {
    Json json{{"device", model.device().name},
              {"precision", precision_of(model)},
              {"median_ms", median},
              {"min_ms", times.front()},
              {"p90_ms", slow},
              {"runs", times.size()},
              {"load_ms", load_ms},
              {"dispatches", summary.dispatches.size()},
              {"weight_bytes", summary.weight_bytes},
              {"flops", flops}};
    if (arguments.zero_copy) {
      json["zero_copy"] = {
          {"mapped_ms", bound.mapped_ms}, {"device_ms", bound.device_ms}, {"overlapped_ms", bound.overlapped_ms}};
    }
    return print_json(json);
  }
  fmt::print(
      "run: median {:.3f} ms, fastest {:.3f}, 90th percentile {:.3f}, over {} runs; {} dispatches, {:.1f} GFLOP/s\n",
      median, times.front(), slow, times.size(), summary.dispatches.size(), per_second(flops, median) * 1e-9);
  if (arguments.zero_copy) {
    fmt::print(
        "zero-copy: median {:.3f} ms on mapped tensors, {:.3f} on device tensors, {:.3f} with two runs in flight\n",
        bound.mapped_ms, bound.device_ms, bound.overlapped_ms);
  }
  fmt::print("load to first result: {:.0f} ms\n", load_ms);
  return done;
}

Status profile(const Arguments& arguments) {
  Model model = load(arguments);
  const std::vector<Tensor> inputs = read_or_sample_inputs(arguments, model);
  if (arguments.tune) model.tune(inputs);
  const Profile profile = model.profile(inputs, arguments.repeat);
  if (!arguments.trace.empty()) write_trace(arguments.trace, profile);
  if (arguments.json) {
    return print_json({{"device", model.device().name},
                       {"precision", precision_of(model)},
                       {"gpu_ms", profile.gpu_ms},
                       {"dispatches", to_json(profile.dispatches, true)}});
  }
  print_dispatches(profile.dispatches, true);
  print_kernel_totals(profile);
  return done;
}

Status calibrate(const Arguments& arguments) {
  Device device = open_device(arguments);
  const CalibrationReport report = device.calibrate({arguments.calibration_seconds});
  if (arguments.json) {
    Json kernels = Json::array();
    for (const CalibratedKernel& kernel : report.kernels) {
      kernels.push_back({{"name", kernel.name},
                         {"variants_offered", kernel.variants_offered},
                         {"variants_tried", kernel.variants_tried},
                         {"default_variant", kernel.default_variant},
                         {"default_ms", kernel.default_ms},
                         {"fastest_variant", kernel.fastest_variant},
                         {"fastest_ms", kernel.fastest_ms},
                         {"faults", kernel.faults}});
    }
    print_json({{"device", device.info().name},
                {"driver", device.info().driver},
                {"family", device.info().family},
                {"passed", report.passed},
                {"kernels", kernels},
                {"kernels_skipped", report.kernels_skipped},
                {"seconds", report.seconds},
                {"saved_to", report.saved_to}});
  } else {
    fmt::print("{}", report.text);
  }
  return report.passed ? done : check_failed;
}

Status devices(const Arguments& arguments) {
  Json list = Json::array();
  for (const DeviceInfo& device : list_devices()) {
    list.push_back({{"index", device.index},
                    {"name", device.name},
                    {"kind", name_of(device.kind)},
                    {"driver", device.driver},
                    {"vulkan_version", device.vulkan_version},
                    {"memory_bytes", device.memory_bytes},
                    {"tiers", device.tiers},
                    {"family", device.family}});
    if (arguments.json) continue;
    std::string tiers;
    for (const std::string& tier : device.tiers) tiers += (tiers.empty() ? "" : ", ") + tier;
    fmt::print("{}: {}\n   {}, {:.0f} MiB, Vulkan {}, {}\n   tiers: {}\n   family: {}\n", device.index, device.name,
               name_of(device.kind), mebibytes(device.memory_bytes), device.vulkan_version, device.driver, tiers,
               device.family);
  }
  return arguments.json ? print_json(list) : done;
}

}  // namespace pumice::cli
