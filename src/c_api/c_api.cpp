#include "pumice/c_api.h"

#include <algorithm>

#include "c_api/calls.h"
#include "c_api/options.h"

using namespace pumice;
using c_api::guarded;
using c_api::need;

struct pumice_device {
  Device device;
};

struct pumice_tensor {
  Tensor view;  ///< Its data is null if the host cannot reach it.
  std::optional<DeviceTensor> on_device;
};

struct pumice_binding {
  Binding binding;
};

namespace {

static_assert(PUMICE_INTERNAL == static_cast<int>(ErrorKind::internal) + 1);
static_assert(PUMICE_COMPLEX128 == static_cast<int>(DType::c128));

thread_local std::string last_error;

Tensor view_of(pumice_dtype dtype, const int64_t* shape, size_t rank, const void* data) {
  if (dtype < PUMICE_BOOL || dtype > PUMICE_COMPLEX128) fail(ErrorKind::invalid_argument, "{} is no dtype", dtype);
  const std::span sizes = need(shape, rank, "shape");
  return Tensor::borrow(static_cast<DType>(dtype), {sizes.begin(), sizes.end()}, data);
}

Residence residence_of(pumice_residence code) {
  if (code != PUMICE_MAPPED && code != PUMICE_ON_DEVICE) fail(ErrorKind::invalid_argument, "{} is no residence", code);
  return code == PUMICE_MAPPED ? Residence::mapped : Residence::device;
}

pumice_tensor wrap(const Tensor& tensor) { return {tensor}; }
pumice_tensor wrap(const DeviceTensor& tensor) {
  return {tensor.is_mapped() ? tensor.host() : Tensor::borrow(tensor.dtype(), tensor.shape(), nullptr), tensor};
}

const DeviceTensor& on_device(const pumice_tensor* tensor) {
  const std::optional<DeviceTensor>& found = need(tensor, "tensor").on_device;
  if (!found) fail(ErrorKind::invalid_argument, "the tensor is not on a device");
  return *found;
}

std::span<pumice_tensor*> output_places(const Model& model, pumice_tensor** outputs, size_t count) {
  if (count != model.outputs().size()) {
    fail(ErrorKind::invalid_argument, "output_count must be {}, not {}", model.outputs().size(), count);
  }
  return need(outputs, count, "outputs");
}

/// Fills all of `places` or none.
template <class T>
void hand_over(const std::vector<T>& tensors, std::span<pumice_tensor*> places) {
  std::vector<std::unique_ptr<pumice_tensor>> made;
  for (const T& tensor : tensors) made.push_back(std::make_unique<pumice_tensor>(wrap(tensor)));
  for (size_t i = 0; i < places.size(); ++i) places[i] = made[i].release();
}

void require_position(size_t position, size_t count) {
  if (position >= count)
    fail(ErrorKind::invalid_argument, "the position {} is not below the count, {}", position, count);
}

void describe(const std::vector<TensorSpec>& specs, size_t position, pumice_spec* result) {
  require_position(position, specs.size());
  const TensorSpec& spec = specs[position];
  need(result, "spec") = {spec.name.c_str(), spec.shape.data(), spec.shape.size(),
                          static_cast<pumice_dtype>(spec.dtype), spec.is_scalar ? 1 : 0};
}

template <class Source>
void load(const pumice_device* device, const Source& source, const char* const* options, pumice_model** model) {
  pumice_model*& place = need(model, "model");
  place = new pumice_model{Model::load(source, c_api::parse_model_options(options), need(device, "device").device)};
}

}  // namespace

pumice_status c_api::remember(pumice_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

const char* pumice_version() { return version().data(); }
const char* pumice_last_error() { return last_error.c_str(); }

pumice_status pumice_device_open(const char* const* options, pumice_log_callback log, void* user,
                                 pumice_device** device) {
  return guarded([&] {
    pumice_device*& place = need(device, "device");
    DeviceOptions parsed = c_api::parse_device_options(options);
    if (log != nullptr) {
      parsed.log = [log, user](LogLevel level, std::string_view message) {
        log(user, static_cast<int32_t>(level), std::string(message).c_str());
      };
    }
    place = new pumice_device{Device(parsed)};
  });
}

pumice_status pumice_device_share(const pumice_device* device, pumice_device** shared) {
  return guarded([&] {
    pumice_device*& place = need(shared, "shared");
    place = new pumice_device(need(device, "device"));
  });
}

const char* pumice_device_name(const pumice_device* device) {
  return device != nullptr ? device->device.info().name.c_str() : "";
}

pumice_status pumice_device_calibrate(pumice_device* device, const char* const* options, int32_t* passed,
                                      const char** report) {
  return guarded([&] {
    thread_local CalibrationReport last;
    int32_t& verdict = need(passed, "passed");
    const char*& text = need(report, "report");
    last = need(device, "device").device.calibrate(c_api::parse_calibration_options(options));
    verdict = last.passed ? 1 : 0;
    text = last.text.c_str();
  });
}

void pumice_device_free(pumice_device* device) { delete device; }

pumice_status pumice_model_load(const pumice_device* device, const char* path, const char* const* options,
                                pumice_model** model) {
  return guarded([&] { load(device, std::string(&need(path, "path")), options, model); });
}

pumice_status pumice_model_load_memory(const pumice_device* device, const void* bytes, size_t size,
                                       const char* const* options, pumice_model** model) {
  return guarded(
      [&] { load(device, FileInMemory(need(static_cast<const std::byte*>(bytes), size, "bytes")), options, model); });
}

pumice_status pumice_model_load_descriptor(const pumice_device* device, int descriptor, uint64_t offset, uint64_t size,
                                           const char* const* options, pumice_model** model) {
  return guarded([&] { load(device, FileInMemory::map(descriptor, offset, size), options, model); });
}

pumice_status pumice_model_method(const pumice_model* model, const char* name, pumice_model** method) {
  return guarded([&] {
    pumice_model*& place = need(method, "method");
    place = new pumice_model{need(model, "model").model.method(&need(name, "name"))};
  });
}

size_t pumice_model_input_count(const pumice_model* model) {
  return model != nullptr ? model->model.inputs().size() : 0;
}
size_t pumice_model_output_count(const pumice_model* model) {
  return model != nullptr ? model->model.outputs().size() : 0;
}

pumice_status pumice_model_input(const pumice_model* model, size_t position, pumice_spec* spec) {
  return guarded([&] { describe(need(model, "model").model.inputs(), position, spec); });
}

pumice_status pumice_model_output(const pumice_model* model, size_t position, pumice_spec* spec) {
  return guarded([&] { describe(need(model, "model").model.outputs(), position, spec); });
}

pumice_status pumice_model_run(pumice_model* model, pumice_tensor* const* inputs, size_t input_count,
                               pumice_tensor** outputs, size_t output_count) {
  return guarded([&] {
    const std::span places = output_places(need(model, "model").model, outputs, output_count);
    std::vector<Tensor> given;
    for (const pumice_tensor* input : need(inputs, input_count, "inputs")) {
      if (need(input, "an input").on_device && !input->on_device->is_mapped()) {
        fail(ErrorKind::invalid_argument, "the host cannot read input {}; bind it instead", given.size());
      }
      given.push_back(input->view);
    }
    hand_over(model->model.run(given), places);
  });
}

pumice_status pumice_model_input_position(const pumice_model* model, const char* name, size_t* position) {
  return guarded([&] { need(position, "position") = need(model, "model").model.input_position(&need(name, "name")); });
}

pumice_status pumice_model_reset(pumice_model* model) {
  return guarded([&] { need(model, "model").model.reset(); });
}

pumice_status pumice_model_prepare(pumice_model* model, const int64_t* const* shapes, const size_t* ranks,
                                   size_t count) {
  return guarded([&] {
    InputShapes given(need(shapes, count, "shapes").size());
    for (size_t i = 0; i < count; ++i) {
      if (shapes[i] != nullptr) given[i].emplace(shapes[i], shapes[i] + need(ranks, count, "ranks")[i]);
    }
    need(model, "model").model.prepare(given);
  });
}

void pumice_model_free(pumice_model* model) { delete model; }

pumice_status pumice_tensor_borrow(pumice_dtype dtype, const int64_t* shape, size_t rank, const void* data,
                                   pumice_tensor** tensor) {
  return guarded([&] {
    pumice_tensor*& place = need(tensor, "tensor");
    const Tensor view = view_of(dtype, shape, rank, data);
    need(view.data(), view.byte_count(), "data");
    place = new pumice_tensor{view};
  });
}

pumice_status pumice_tensor_allocate(const pumice_device* device, pumice_dtype dtype, const int64_t* shape, size_t rank,
                                     pumice_residence residence, pumice_tensor** tensor) {
  return guarded([&] {
    pumice_tensor*& place = need(tensor, "tensor");
    const Tensor view = view_of(dtype, shape, rank, nullptr);
    place = new pumice_tensor(
        wrap(DeviceTensor(need(device, "device").device, view.dtype(), view.shape(), residence_of(residence))));
  });
}

pumice_dtype pumice_tensor_dtype(const pumice_tensor* tensor) {
  return tensor != nullptr ? static_cast<pumice_dtype>(tensor->view.dtype()) : -1;
}
size_t pumice_tensor_rank(const pumice_tensor* tensor) { return tensor != nullptr ? tensor->view.shape().size() : 0; }
const int64_t* pumice_tensor_shape(const pumice_tensor* tensor) {
  return tensor != nullptr ? tensor->view.shape().data() : nullptr;
}
size_t pumice_tensor_byte_count(const pumice_tensor* tensor) {
  return tensor != nullptr ? tensor->view.byte_count() : 0;
}
void* pumice_tensor_data(pumice_tensor* tensor) { return tensor != nullptr ? tensor->view.data() : nullptr; }
pumice_status pumice_tensor_upload(pumice_tensor* tensor, const pumice_tensor* elements) {
  return guarded([&] {
    if (need(elements, "elements").on_device && !elements->on_device->is_mapped())
      fail(ErrorKind::invalid_argument, "the host cannot read the elements to upload");
    on_device(tensor).upload(elements->view);
  });
}

pumice_status pumice_tensor_download(const pumice_tensor* tensor, pumice_tensor** elements) {
  return guarded([&] {
    pumice_tensor*& place = need(elements, "elements");
    place = new pumice_tensor(wrap(on_device(tensor).download()));
  });
}

void pumice_tensor_free(pumice_tensor* tensor) { delete tensor; }

pumice_status pumice_model_bind(pumice_model* model, pumice_tensor* const* inputs, size_t input_count,
                                pumice_residence residence, pumice_tensor** outputs, size_t output_count,
                                pumice_binding** binding) {
  return guarded([&] {
    pumice_binding*& place = need(binding, "binding");
    const std::span places = output_places(need(model, "model").model, outputs, output_count);
    std::vector<DeviceTensor> given;
    for (const pumice_tensor* input : need(inputs, input_count, "inputs")) {
      if (!need(input, "an input").on_device) {
        fail(ErrorKind::invalid_argument, "input {} is not on a device; make it with pumice_tensor_allocate",
             given.size());
      }
      given.push_back(*input->on_device);
    }
    std::unique_ptr<pumice_binding> made(new pumice_binding{model->model.bind(given, residence_of(residence))});
    hand_over(made->binding.outputs(), places);
    place = made.release();
  });
}

pumice_status pumice_binding_start(pumice_binding* binding) {
  return guarded([&] { need(binding, "binding").binding.start(); });
}

int32_t pumice_binding_is_done(const pumice_binding* binding) {
  return binding == nullptr || binding->binding.is_done() ? 1 : 0;
}

pumice_status pumice_binding_wait(pumice_binding* binding) {
  return guarded([&] { need(binding, "binding").binding.wait(); });
}

pumice_status pumice_binding_output_shape(const pumice_binding* binding, size_t position, int64_t* shape) {
  return guarded([&] {
    const std::vector<std::vector<int64_t>> shapes = need(binding, "binding").binding.output_shapes();
    require_position(position, shapes.size());
    std::ranges::copy(shapes[position], need(shape, shapes[position].size(), "shape").begin());
  });
}

void pumice_binding_free(pumice_binding* binding) { delete binding; }
