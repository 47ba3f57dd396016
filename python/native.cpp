// The extension module `pumice._native`. It speaks flat lists of NumPy arrays, with bfloat16 carried as uint16; the
// Python package does the rest.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "gil.h"
#include "pumice/generator.h"
#include "pumice/unstable/executorch.h"

namespace nb = nanobind;

namespace pumice {
namespace {

using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::numpy>;
using python::Callback;
using python::Released;
using python::without_thread_exit;

nb::dlpack::dtype carrier_of(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::array codes{Code::Bool, Code::UInt,  Code::Int,     Code::Int,    Code::Int,
                             Code::Int,  Code::Float, Code::UInt,    Code::Float,  Code::Float,
                             Code::UInt, Code::UInt,  Code::Complex, Code::Complex};
  return {static_cast<uint8_t>(codes.at(static_cast<size_t>(dtype))), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

/// `wanted` tells uint16 from bfloat16.
Tensor borrow(const Input& array, DType wanted) {
  for (int code = 0; code <= static_cast<int>(DType::c128); ++code) {
    const DType dtype = carrier_of(wanted) == array.dtype() ? wanted : static_cast<DType>(code);
    if (carrier_of(dtype) != array.dtype()) continue;
    return Tensor::borrow(dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.data());
  }
  throw Error(ErrorKind::invalid_argument, "an input has a dtype that no model takes");
}

std::vector<Tensor> borrow(const Model& model, const std::vector<Input>& arrays) {
  std::vector<Tensor> tensors;
  tensors.reserve(arrays.size());
  for (const Input& array : arrays) tensors.push_back(borrow(array, model.inputs().at(tensors.size()).dtype));
  return tensors;
}

Output hand_over(Tensor tensor) {
  auto* held = new Tensor(std::move(tensor));
  const nb::capsule owner(held, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const std::vector<size_t> shape(held->shape().begin(), held->shape().end());
  return {held->data(), shape.size(), shape.data(), owner, nullptr, carrier_of(held->dtype())};
}

std::vector<Output> hand_over(std::vector<Tensor> tensors) {
  std::vector<Output> arrays;
  arrays.reserve(tensors.size());
  for (Tensor& tensor : tensors) arrays.push_back(hand_over(std::move(tensor)));
  return arrays;
}

/// Text from a model's file need not be valid UTF-8.
nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

template <class... Fields>
nb::object record(const char* type, const Fields&... fields) {
  nb::object made;
  without_thread_exit([&] { made = nb::module_::import_("pumice.records").attr(type)(fields...); });
  return made;
}

nb::object to_python(const DeviceInfo& info) {
  return record("DeviceInfo", info.index, text(info.name), name_of(info.kind), text(info.driver), info.vulkan_version,
                info.memory_bytes, info.tiers, info.family);
}

nb::object to_python(const TensorSpec& spec) {
  return record("TensorSpec", text(spec.name), name_of(spec.dtype), nb::tuple(nb::cast(spec.shape)),
                text(spec.shape_text), spec.is_scalar);
}

nb::object to_python(const DispatchInfo& item) {
  return record("DispatchInfo", item.kernel, item.problem, item.variant, text(item.origin), item.barrier_before,
                item.workgroups, item.flops, item.bytes, item.gpu_ms, item.registers, item.spills);
}

nb::object to_python(const CalibratedKernel& kernel) {
  return record("CalibratedKernel", kernel.name, kernel.variants_offered, kernel.variants_tried, kernel.default_variant,
                kernel.fastest_variant, kernel.default_ms, kernel.fastest_ms, kernel.faults);
}

nb::object to_python(const Finding& finding) { return record("Finding", finding.claim, text(finding.failure)); }

template <class T>
nb::list to_python(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(to_python(item));
  return list;
}

template <class Work>
auto unlocked(const Work& work) {
  const Released released;
  return work();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("pumice.errors").attr("BY_KIND")[static_cast<int>(error.kind())];
    PyErr_SetObject(type.ptr(), text(error.what()).ptr());
  }
}

void open_device(Device* place, const std::string& name, const std::string& emulate,
                 const std::optional<std::string>& cache_dir, bool validate, nb::handle log,
                 const std::string& target) {
  const LogCallback forward = [callback = Callback(log)](LogLevel level, std::string_view message) {
    callback([&](nb::handle function) { function(static_cast<int>(level), text(message)); });
  };
  unlocked([&] { new (place) Device({name, emulate, cache_dir, validate, forward, target}); });
}

nb::object calibrate(Device& device, double seconds) {
  const CalibrationReport report = unlocked([&] { return device.calibrate({seconds}); });
  return record("CalibrationReport", report.passed, to_python(report.kernels), report.kernels_skipped, report.seconds,
                text(report.saved_to), text(report.text));
}

Model load(const nb::bytes& path, const Device& device, bool half, const std::vector<std::string>& keep_fp32,
           int weights, const std::string& method, uint64_t memory_limit, std::optional<int64_t> timeout_ms,
           nb::handle progress, nb::handle cancelled, const std::vector<nb::bytes>& data_files, uint64_t seed,
           bool lazy) {
  ModelOptions options{.precision = half ? Precision::fp16 : Precision::fp32,
                       .keep_fp32 = keep_fp32,
                       .weights = static_cast<Weights>(weights),
                       .method = method,
                       .memory_limit = memory_limit,
                       .lazy = lazy,
                       .seed = seed};
  if (!progress.is_none()) {
    options.progress = [callback = Callback(progress)](size_t done, size_t total) {
      callback([&](nb::handle function) { function(done, total); });
    };
  }
  if (!cancelled.is_none()) {
    options.cancelled = [callback = Callback(cancelled)] {
      bool is_set = false;
      callback([&](nb::handle function) { is_set = nb::cast<bool>(function()); });
      return is_set;
    };
  }
  for (const nb::bytes& data : data_files) options.data_files.emplace_back(data.c_str(), data.size());
  if (timeout_ms) options.timeout = std::chrono::milliseconds(*timeout_ms);
  const std::string file(path.c_str(), path.size());
  return unlocked([&] { return Model::load(file, options, device); });
}

std::vector<Output> run(Model& model, const std::vector<Input>& inputs) {
  return hand_over(unlocked([&] { return model.run(borrow(model, inputs)); }));
}

nb::object summarize(Model& model, const InputShapes& shapes) {
  const Summary summary = unlocked([&] { return model.summary(shapes); });
  return record("Summary", to_python(summary.dispatches), summary.pipelines, summary.segments, summary.weight_bytes,
                summary.state_bytes, summary.activation_bytes, summary.staging_bytes, summary.plan_hash);
}

nb::object profile(Model& model, const std::vector<Input>& inputs, int repeats) {
  const Profile result = unlocked([&] { return model.profile(borrow(model, inputs), repeats); });
  return record("Profile", to_python(result.dispatches), result.gpu_ms);
}

nb::object check(Model& model, const std::optional<std::vector<Input>>& inputs, int repeats, bool fix) {
  const CheckReport report = unlocked([&] {
    return model.check(inputs ? borrow(model, *inputs) : model.sample_inputs(), {repeats, fix});
  });
  nb::object fault = nb::none();
  if (const auto& found = report.fault) {
    fault = record("Fault", name_of(found->kind), found->position, to_python(found->dispatch), found->difference);
  }
  return record("CheckReport", report.passed(), to_python(report.findings), fault, to_python(report.avoided),
                report.quantization_errors, report.keep_fp32);
}

void tune(Model& model, const std::optional<std::vector<Input>>& inputs) {
  unlocked([&] { model.tune(inputs ? borrow(model, *inputs) : model.sample_inputs()); });
}

/// Destroying a binding waits for its model, whose run on another thread may need the GIL for a callback.
struct HeldBinding {
  explicit HeldBinding(Binding made)
      : binding(new Binding(std::move(made)), [](Binding* gone) { unlocked([gone] { delete gone; }); }) {}
  std::shared_ptr<Binding> binding;
};

Residence residence_of(bool is_mapped) { return is_mapped ? Residence::mapped : Residence::device; }

HeldBinding bind(Model& model, const std::vector<DeviceTensor>& inputs,
                 const std::optional<std::vector<DeviceTensor>>& outputs, bool is_mapped) {
  return HeldBinding(
      unlocked([&] { return outputs ? model.bind(inputs, *outputs) : model.bind(inputs, residence_of(is_mapped)); }));
}

void allocate(DeviceTensor* place, const Device& device, int dtype, const std::vector<int64_t>& shape, bool is_mapped) {
  unlocked([&] { new (place) DeviceTensor(device, static_cast<DType>(dtype), shape, residence_of(is_mapped)); });
}

void define_bindings(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def("__init__", allocate)
      .def("dtype", [](const DeviceTensor& tensor) { return name_of(tensor.dtype()); })
      .def("shape", &DeviceTensor::shape)
      .def("is_mapped", &DeviceTensor::is_mapped)
      .def("reshaped", &DeviceTensor::reshaped)
      .def("host", [](const DeviceTensor& tensor) { return hand_over(tensor.host()); })
      .def("upload", [](const DeviceTensor& tensor,
                        const Input& array) { unlocked([&] { tensor.upload(borrow(array, tensor.dtype())); }); })
      .def("download",
           [](const DeviceTensor& tensor) { return hand_over(unlocked([&] { return tensor.download(); })); });

  nb::class_<HeldBinding>(module, "Binding")
      .def("outputs", [](const HeldBinding& held) { return held.binding->outputs(); })
      .def("output_shapes",
           [](const HeldBinding& held) { return unlocked([&] { return held.binding->output_shapes(); }); })
      .def(
          "run", [](HeldBinding& held) { held.binding->run(); }, nb::call_guard<Released>())
      .def(
          "start", [](HeldBinding& held) { held.binding->start(); }, nb::call_guard<Released>())
      .def(
          "is_done", [](const HeldBinding& held) { return held.binding->is_done(); }, nb::call_guard<Released>())
      .def(
          "wait", [](HeldBinding& held) { held.binding->wait(); }, nb::call_guard<Released>());
}

void save(const Model& model, const nb::bytes& path, const std::map<std::string, nb::bytes>& attachments,
          const std::vector<std::string>& methods) {
  SaveOptions options{.methods = methods};
  for (const auto& [name, contents] : attachments) options.attachments[name].assign(contents.c_str(), contents.size());
  const std::string file(path.c_str(), path.size());
  unlocked([&] { model.save(file, options); });
}

nb::list attachment_names(const Model& model) {
  nb::list names;
  for (const std::string& name : model.attachment_names()) names.append(text(name));
  return names;
}

nb::bytes attachment(const Model& model, const std::string& name) {
  const std::string contents = unlocked([&] { return model.attachment(name); });
  return nb::bytes(contents.data(), contents.size());
}

/// As `HeldBinding`.
struct HeldGenerator {
  explicit HeldGenerator(const Model& model)
      : generator(unlocked([&] { return new Generator(model); }),
                  [](Generator* gone) { unlocked([gone] { delete gone; }); }) {}
  std::shared_ptr<Generator> generator;
};

void start_answer(HeldGenerator& held, const std::vector<int64_t>& prompt, int64_t max_new_tokens, double temperature,
                  int64_t top_k, double top_p, double repetition_penalty, uint64_t seed) {
  held.generator->start(prompt, {max_new_tokens, temperature, top_k, top_p, repetition_penalty, seed});
}

void define_generator(nb::module_& module) {
  nb::class_<HeldGenerator>(module, "Generator")
      .def(nb::init<const Model&>())
      .def("start", start_answer, nb::call_guard<Released>())
      .def(
          "next", [](HeldGenerator& held) { return held.generator->next(); }, nb::call_guard<Released>())
      .def(
          "reset", [](HeldGenerator& held) { held.generator->reset(); }, nb::call_guard<Released>())
      .def("stop", [](HeldGenerator& held) { held.generator->stop(); })
      .def("finish_reason", [](const HeldGenerator& held) { return name_of(held.generator->finish_reason()); })
      .def("context_length", [](const HeldGenerator& held) { return held.generator->context_length(); })
      .def("reused_tokens", [](const HeldGenerator& held) { return held.generator->reused_tokens(); });
}

void define(nb::module_& module) {
  using nb::arg;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(Callback::end_all));
  module.attr("version") = version();
  module.def("list_devices", [] { return to_python(unlocked(list_devices)); });
  module.def("list_targets", list_targets);
  module.def("refusals", [](const nb::bytes& file) {
    return unstable::refusals(FileInMemory(std::as_bytes(std::span(file.c_str(), file.size()))));
  });

  nb::class_<Device>(module, "Device")
      .def("__init__", open_device, arg(), arg(), arg().none(), arg(), arg(), arg())
      .def("calibrate", calibrate)
      .def("info", [](const Device& device) { return to_python(device.info()); })
      .def("is_lost", &Device::is_lost);

  define_bindings(module);
  define_generator(module);
  nb::class_<Model>(module, "Model")
      .def_static("load", load, arg(), arg(), arg(), arg(), arg(), arg(), arg(), arg().none(), arg().none(),
                  arg().none(), arg(), arg(), arg())
      .def("method", &Model::method, nb::call_guard<Released>())
      .def("is_half", [](const Model& model) { return model.precision() == Precision::fp16; })
      .def("save", save)
      .def("attachment_names", attachment_names)
      .def("attachment", attachment)
      .def("run", run)
      .def("bind", bind, arg(), arg().none(), arg())
      .def("reset", &Model::reset, nb::call_guard<Released>())
      .def("prepare", &Model::prepare, nb::call_guard<Released>())
      .def("inputs", [](const Model& model) { return to_python(model.inputs()); })
      .def("outputs", [](const Model& model) { return to_python(model.outputs()); })
      .def("input_structure", [](const Model& model) { return text(model.input_structure()); })
      .def("output_structure", [](const Model& model) { return text(model.output_structure()); })
      .def("summary", summarize)
      .def("check", check, arg().none(), arg(), arg())
      .def("profile", profile)
      .def("tune", tune, arg().none());
}

}  // namespace
}  // namespace pumice

NB_MODULE(_native, module) { pumice::define(module); }  // NOLINT
