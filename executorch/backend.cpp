// Pumice as a backend of ExecuTorch's runtime. Loading this library registers it.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>
#include <executorch/runtime/platform/log.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>

#include "pumice/unstable/executorch.h"

namespace pumice {
namespace {

namespace et = executorch::runtime;
using executorch::aten::ScalarType;
using Arguments = std::span<et::EValue*>;
using unstable::Signature;

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorKind::invalid_argument, why); }

/// Runs `work`, and turns what it throws into a line in ExecuTorch's log and an error code.
template <class Work>
et::Error guarded(const Work& work) {
  try {
    work();
    return et::Error::Ok;
  } catch (const Error& error) {
    ET_LOG(Error, "Pumice: %s", error.what());
    if (error.kind() == ErrorKind::invalid_argument) return et::Error::InvalidArgument;
    if (error.kind() == ErrorKind::invalid_file) return et::Error::InvalidProgram;
    if (error.kind() == ErrorKind::unsupported) return et::Error::NotSupported;
    return error.kind() == ErrorKind::out_of_memory ? et::Error::MemoryAllocationFailed : et::Error::Internal;
  } catch (const std::exception& error) {
    ET_LOG(Error, "Pumice: %s", error.what());
    return et::Error::Internal;
  }
}

DType dtype_of(const executorch::aten::Tensor& tensor) {
  constexpr std::array types{ScalarType::Bool,  ScalarType::Byte,  ScalarType::Char, ScalarType::Short,
                             ScalarType::Int,   ScalarType::Long,  ScalarType::Half, ScalarType::BFloat16,
                             ScalarType::Float, ScalarType::Double};
  const auto* found = std::ranges::find(types, tensor.scalar_type());
  if (found == types.end()) refuse("a tensor has a dtype that Pumice lacks");
  return static_cast<DType>(found - types.begin());
}

std::vector<int> order_of(const executorch::aten::Tensor& tensor) {
  return {tensor.dim_order().begin(), tensor.dim_order().end()};
}

Tensor read(const et::EValue& value) {
  if (value.isInt()) {
    Tensor number(DType::i64, {});
    number.elements<int64_t>()[0] = value.toInt();
    return number;
  }
  if (!value.isTensor()) refuse("an input is neither a tensor nor an integer");
  const executorch::aten::Tensor& tensor = value.toTensor();
  const std::vector<int64_t> shape(tensor.sizes().begin(), tensor.sizes().end());
  return unstable::from_order(Tensor::borrow(dtype_of(tensor), shape, tensor.const_data_ptr()), shape,
                              order_of(tensor));
}

void write(const Tensor& result, et::EValue& value) {
  if (value.isInt() && result.dtype() == DType::i64 && result.element_count() == 1) {
    value = et::EValue(result.elements<int64_t>()[0]);
    return;
  }
  if (!value.isTensor() || dtype_of(value.toTensor()) != result.dtype())
    refuse("an output has another type in the file");
  executorch::aten::Tensor& tensor = value.toTensor();
  const std::vector<executorch::aten::SizesType> sizes(result.shape().begin(), result.shape().end());
  if (et::resize_tensor(tensor, et::ArrayRef<executorch::aten::SizesType>(sizes.data(), sizes.size())) != et::Error::Ok)
    refuse("an output does not fit the sizes that the file allows it");
  if (result.byte_count() == 0) return;
  if (tensor.mutable_data_ptr() == nullptr) refuse("an output has no memory");
  const Tensor stored = unstable::to_order(result, order_of(tensor));
  std::memcpy(tensor.mutable_data_ptr(), stored.data(), stored.byte_count());
}

FileInMemory keep(et::FreeableBuffer&& buffer) {
  const auto kept = std::make_shared<const et::FreeableBuffer>(std::move(buffer));
  return FileInMemory({static_cast<const std::byte*>(kept->data()), kept->size()}, kept);
}

/// One part of a method.
class Delegate {
 public:
  Delegate(FileInMemory blob, const et::NamedDataMap* named, ModelOptions options, std::shared_ptr<Device> device,
           std::optional<Signature> vulkan_signature, bool runtime_traces)
      : blob_(std::move(blob)),
        named_(named),
        options_(std::move(options)),
        device_(std::move(device)),
        signature_(std::move(vulkan_signature)),
        runtime_traces_(runtime_traces),
        model_(load()) {}

  void execute(Arguments arguments, et::EventTracer* tracer) {
    const size_t input_count = model_->inputs().size();
    if (arguments.size() < input_count) refuse("a delegate is called with too few arguments");
    if (signature_) settle_signature(arguments.first(input_count), arguments.subspan(input_count));
    if (arguments.size() != input_count + model_->outputs().size()) refuse("a delegate is called with other outputs");
    std::vector<Tensor> inputs;
    for (const et::EValue* value : arguments.first(input_count)) inputs.push_back(read(*value));
    // A runtime built without its tracing hooks, as the wheels' is, passes the tracer on but opens no block of events.
    if (tracer != nullptr && !runtime_traces_) tracer->create_event_block("Execute");
    et::EventTracerEntry event{};
    if (tracer != nullptr) event = tracer->start_profiling_delegate("PUMICE_EXECUTE", no_debug_id);
    const std::vector<Tensor> outputs = model_->run(inputs);
    if (tracer != nullptr) {
      tracer->end_profiling_delegate(event);
      trace(inputs, *tracer, event.start_time);
    }
    for (size_t i = 0; i < outputs.size(); ++i) write(outputs[i], *arguments[input_count + i]);
  }

 private:
  static constexpr int no_debug_id = -1;

  Model load() {
    if (!signature_) return unstable::load_pumice_delegate(blob_, options_, *device_);
    const auto named = [&](const std::string& key) {
      if (const auto found = data_.find(key); found != data_.end()) return found->second;
      if (named_ != nullptr) {
        if (auto data = named_->get_data(key); data.ok())
          return data_.emplace(key, keep(std::move(*data))).first->second;
      }
      throw Error(ErrorKind::invalid_file, "the weight '" + key + "' is missing; pass the model's .ptd file");
    };
    return unstable::load_vulkan_delegate(blob_, named, *signature_, options_, *device_);
  }

  /// Only a call shows the dtypes and the dynamic inputs of a Vulkan delegate. If those differ from the guess made at
  /// load, the first call loads it again, before there is any state to lose.
  void settle_signature(Arguments inputs, Arguments outputs) {
    if (is_settled_) return;
    Signature actual;
    for (et::EValue* value : inputs) actual.inputs.push_back(operand_of(*value, true));
    for (et::EValue* value : outputs) actual.outputs.push_back(operand_of(*value, false));
    if (actual != *signature_) {
      const Signature guessed = std::exchange(*signature_, actual);
      try {
        model_ = load();
      } catch (...) {
        signature_ = guessed;
        throw;
      }
    }
    is_settled_ = true;
  }

  static Signature::Operand operand_of(const et::EValue& value, bool is_input) {
    if (!value.isTensor()) return {};
    const executorch::aten::Tensor& tensor = value.toTensor();
    return {dtype_of(tensor), is_input && tensor.shape_dynamism() != et::TensorShapeDynamism::STATIC};
  }

  /// Dispatches overlap in a real run, so each is timed alone in a run of its own. That resets a model, so one with
  /// state is timed on a second copy.
  void trace(const std::vector<Tensor>& inputs, et::EventTracer& tracer, et_timestamp_t start) {
    InputShapes shapes;
    for (const Tensor& input : inputs) shapes.emplace_back(input.shape());
    if (!timed_ && model_->summary(shapes).state_bytes > 0) timed_ = load();
    const et_tick_ratio_t ratio = et::pal_ticks_to_ns_multiplier();
    const double ticks_per_ms = 1e6 * static_cast<double>(ratio.denominator) / static_cast<double>(ratio.numerator);
    int position = 0;
    for (const DispatchInfo& dispatch : (timed_ ? timed_ : model_)->profile(inputs, 1).dispatches) {
      const std::string name = std::to_string(position++) + " " + dispatch.kernel + " " + dispatch.origin;
      const et_timestamp_t end = start + static_cast<et_timestamp_t>(dispatch.gpu_ms * ticks_per_ms);
      tracer.log_profiling_delegate(name.c_str(), no_debug_id, start, end);
      start = end;
    }
  }

  FileInMemory blob_;
  const et::NamedDataMap* named_;
  std::map<std::string, FileInMemory> data_;
  ModelOptions options_;
  std::shared_ptr<Device> device_;
  std::optional<Signature> signature_;
  bool runtime_traces_;
  bool is_settled_ = false;
  std::optional<Model> model_, timed_;
};

/// What `set_option` has set for the delegates that load from now on, and the device that they share.
class Settings {
 public:
  void set(const std::string& key, const char* value) {
    const std::lock_guard lock(mutex_);
    if (value == nullptr) refuse("the option '" + key + "' takes a string");
    const std::string text = value;
    if (key == "precision" && (text == "fp32" || text == "fp16")) {
      model_.precision = text == "fp16" ? Precision::fp16 : Precision::fp32;
      return;
    }
    if (key == "device") {
      device_.device = text;
    } else if (key == "emulate") {
      device_.emulate = text;
    } else if (key == "cache_dir") {
      device_.cache_dir = text;
    } else {
      refuse("'" + key + "=" + text +
             "' is no option; there are precision (fp32 or fp16), device, emulate and cache_dir");
    }
    opened_.reset();
  }

  std::pair<ModelOptions, std::shared_ptr<Device>> get() {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Device> device = opened_.lock();
    if (!device || device->is_lost()) {
      DeviceOptions options = device_;
      const char* index = std::getenv("ETVK_DEVICE_INDEX");
      if (options.device.empty() && index != nullptr) options.device = index;
      options.log = [](LogLevel level, std::string_view message) {
        if (level >= LogLevel::warning) ET_LOG(Error, "Pumice: %s", std::string(message).c_str());
      };
      opened_ = device = std::make_shared<Device>(options);
      ET_LOG(Info, "Pumice runs on %s", device->info().name.c_str());
    }
    return {model_, device};
  }

 private:
  std::mutex mutex_;
  ModelOptions model_;
  DeviceOptions device_;
  std::weak_ptr<Device> opened_;
};

Settings settings;

class Backend final : public et::BackendInterface {
 public:
  explicit Backend(bool reads_vulkan_blobs) : reads_vulkan_blobs_(reads_vulkan_blobs) {}

  bool is_available() const override { return true; }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext& context, et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec> specs) const override {
    Delegate* delegate = nullptr;
    const et::Error error = guarded([&] {
      FileInMemory blob = keep(std::move(*processed));
      std::optional<Signature> signature;
      if (reads_vulkan_blobs_) signature = unstable::guess_signature(blob);
      for (const et::CompileSpec& spec : specs) {
        if (!signature || std::string_view(spec.key) != "require_dynamic_shapes" || spec.value.nbytes != 1) continue;
        for (Signature::Operand& input : signature->inputs)
          input.is_dynamic = input.dtype && *static_cast<const uint8_t*>(spec.value.buffer) != 0;
      }
      auto [options, device] = settings.get();
      delegate = new Delegate(std::move(blob), context.get_named_data_map(), options, device, signature,
                              context.event_tracer() != nullptr);
    });
    if (error != et::Error::Ok) return error;
    return delegate;
  }

  et::Error execute(et::BackendExecutionContext& context, et::DelegateHandle* handle,
                    et::Span<et::EValue*> arguments) const override {
    return guarded([&] {
      static_cast<Delegate*>(handle)->execute({arguments.data(), arguments.size()}, context.event_tracer());
    });
  }

  et::Error set_option(et::BackendOptionContext& /*context*/, const et::Span<et::BackendOption>& options) override {
    return guarded([&] {
      for (const et::BackendOption& option : options) {
        const auto* text = std::get_if<std::array<char, et::kMaxOptionValueLength>>(&option.value);
        settings.set(option.key, text != nullptr ? text->data() : nullptr);
      }
    });
  }

  void destroy(et::DelegateHandle* handle) const override { delete static_cast<Delegate*>(handle); }

 private:
  bool reads_vulkan_blobs_;
};

Backend own_backend(false);
Backend vulkan_backend(true);

bool register_backends() {
  et::runtime_init();
  const bool takes_vulkan = PUMICE_AS_VULKAN && et::get_backend_class("VulkanBackend") == nullptr;
  if (PUMICE_AS_VULKAN && !takes_vulkan)
    ET_LOG(Error, "Pumice: ExecuTorch's own VulkanBackend is linked, and keeps its files");
  return et::register_backend({"PumiceBackend", &own_backend}) == et::Error::Ok &&
         (!takes_vulkan || et::register_backend({"VulkanBackend", &vulkan_backend}) == et::Error::Ok);
}

[[maybe_unused]] const bool is_registered = register_backends();

}  // namespace
}  // namespace pumice
