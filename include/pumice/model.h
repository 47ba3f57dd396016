#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pumice/binding.h"
#include "pumice/device.h"
#include "pumice/error.h"
#include "pumice/report.h"
#include "pumice/tensor.h"

namespace pumice {

enum class Precision : uint8_t {
  fp32,
  fp16,  ///< Weights and activations are stored as halves, with the totals of sums in fp32. Inputs and outputs keep
         ///< their dtypes.
};

/// How the large weights of products, convolutions and lookups are kept. Rounding them changes the results.
enum class Weights : uint8_t {
  original,
  int8,  ///< With a scale for each output.
  int4,  ///< With a scale for every 32 elements; int8 where they do not come in 32s.
};

struct ModelOptions {
  Precision precision = Precision::fp32;
  /// Modules that neither fp16 nor `weights` applies to. Each is a part of a module path, as "mlp" or "block.2".
  std::vector<std::string> keep_fp32;
  Weights weights = Weights::original;
  /// Which of the file's methods to load; empty means the first.
  std::string method;
  /// The most bytes of device memory for weights, state and activations; 0 means no limit.
  uint64_t memory_limit = 0;
  /// Leaves uploading weights and building pipelines to the first run.
  bool lazy = false;
  /// The longest wait for one submission. Unset means a minute on a GPU, and no limit on a software driver.
  std::optional<std::chrono::milliseconds> timeout;
  /// Told how many of a load's steps are done. It may be called from any thread, but never from two at once.
  std::function<void(size_t done, size_t total)> progress;
  /// Asked, from any thread, between the steps of a load or a run. True ends it with `ErrorKind::cancelled`.
  std::function<bool()> cancelled;
  /// The .ptd files that hold the weights of a .pte file. The default is the one of the same name, if there is one.
  /// For an ONNX model, files that stand for its external data of the same file name.
  std::vector<std::string> data_files;
  /// Decides the model's random numbers. Each run draws new ones, and `Model::reset` starts them again.
  uint64_t seed = 0;
};

struct CheckOptions {
  int repeats = 20;
  /// Replaces each wrong or unstable kernel by another variant, and remembers that for this device and driver.
  bool fix = false;
};

struct SaveOptions {
  /// Files that travel with the model, such as labels or a tokenizer, by name. They join those that it has already.
  std::map<std::string, std::string> attachments;
  /// The methods to keep; empty means all.
  std::vector<std::string> methods;
};

/// An input or output of a model.
struct TensorSpec {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;  ///< -1 where the size is dynamic.
  std::string shape_text;      ///< With dynamic sizes by name, as in "[batch, 3, 224, 224]".
  bool is_scalar = false;      ///< A Python number in PyTorch, and a 0-d tensor here.
};

/// A shape for each input. A missing one stands for the export's example.
using InputShapes = std::vector<std::optional<std::vector<int64_t>>>;

/// The contents of a model's file. They must stay unchanged while `owner` lives or, with no owner, while the model
/// or one of its methods does.
struct FileInMemory {
  explicit FileInMemory(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = {})
      : bytes(bytes), owner(std::move(owner)) {}
  /// Maps a part of an open file, as Android gives an uncompressed asset. The descriptor may be closed afterwards.
  PUMICE_API static FileInMemory map(int descriptor, uint64_t offset, uint64_t size);

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// A model, compiled for one device. It may be called from several threads; the calls take turns.
class PUMICE_API Model {
 public:
  /// Loads a file written by `torch.export.save` (.pt2), by ExecuTorch (.pte) or by `save` (.pumice), or an ONNX model.
  static Model load(const std::string& path, const ModelOptions& options = {}, const DeviceOptions& device = {});
  static Model load(const std::string& path, const ModelOptions& options, const Device& device);
  /// Loads a file's contents. Weights are read in place, not copied, if `file.bytes` starts on a multiple of 8.
  static Model load(const FileInMemory& file, const ModelOptions& options = {}, const DeviceOptions& device = {});
  static Model load(const FileInMemory& file, const ModelOptions& options, const Device& device);

  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// Compiles another method of the same file, with this model's options and device. The two share their weights, and
  /// the mutable buffers that a .pte file planned with `share_mutable_buffers`; calls of such methods take turns.
  /// Either may be destroyed first. Separate loads share no state.
  Model method(const std::string& name) const;

  /// Writes a packed file, which loads on any device with this model's precision and weights, and with its state as
  /// after `reset`. This method becomes the file's first. The file appears whole or not at all.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  /// Of a packed file; others have none.
  std::vector<std::string> attachment_names() const;
  /// Throws if there is none of that name.
  std::string attachment(std::string_view name) const;

  /// Inputs and outputs are in the order of PyTorch's flattening. A bfloat16 input may be given as float32.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) { return run({inputs.begin(), inputs.size()}); }
  /// Records a run on these tensors, which must be on the model's device, and makes tensors for its outputs. A float64
  /// input or output is float32 here, and complex128 is complex64. An output whose size depends on data gets the
  /// largest shape that it can have; see `Binding::output_shapes`.
  Binding bind(std::vector<DeviceTensor> inputs, Residence outputs = Residence::mapped);
  /// The same with the caller's outputs. One may also be an input, and is then overwritten at the end of each run.
  Binding bind(std::vector<DeviceTensor> inputs, std::vector<DeviceTensor> outputs);
  /// Sets mutable buffers back to their first values, those that it shares with other methods too, and restarts the
  /// random numbers.
  void reset();
  /// Builds the kernels for inputs of these shapes now, so that no run waits for the driver's compiler. The sizes that
  /// `shapes` leaves open are prepared over their exported ranges.
  void prepare(const InputShapes& shapes = {});

  /// The same as `run`, with each input given once by its name.
  std::vector<Tensor> run_named(const std::vector<std::pair<std::string, Tensor>>& inputs);
  /// Throws if no input has that name.
  size_t input_position(std::string_view name) const;

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// How Python nests the inputs and the outputs, as PyTorch's pytree JSON; empty if the file does not say.
  const std::string& input_structure() const;
  const std::string& output_structure() const;
  /// That of the options, or fp16 if the file says so.
  Precision precision() const;
  const DeviceInfo& device() const;
  /// The open device, for tensors and other models to share.
  Device shared_device() const;
  /// Inputs for timing: seeded random floats, and zeros for integer tensors.
  std::vector<Tensor> sample_inputs(const InputShapes& shapes = {}) const;

  /// Describes the plan for inputs of these shapes, without running it.
  Summary summary(const InputShapes& shapes = {});
  /// The graph after each pass as text, the dispatches of that plan, and each of its kernels as SPIR-V.
  std::vector<DumpFile> dump(const InputShapes& shapes = {});
  /// Times each dispatch on the device. It resets the model.
  Profile profile(std::span<const Tensor> inputs, int repeats = 20);
  /// Times the variants of each kernel, and keeps the fastest that give the same outputs. Later loads on this device
  /// and driver find them in the cache folder. It resets the model.
  void tune(std::span<const Tensor> inputs);
  /// Holds the outputs against the CPU reference, and demands the same bits from repeated runs, from memory full of NaN
  /// and with memory reuse off. It resets the model. It throws if a packed file's checksums are wrong.
  CheckReport check(std::span<const Tensor> inputs, const CheckOptions& options = {});

 private:
  friend class Generator;
  friend class engine::Engine;
  friend struct unstable::Access;
  explicit Model(std::shared_ptr<engine::Engine> engine);
  std::shared_ptr<engine::Engine> engine_;
};

}  // namespace pumice
