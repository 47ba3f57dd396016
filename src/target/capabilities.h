// What a device can do, as plain data. The defaults are the least that Vulkan 1.1 promises.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "target/family.h"

namespace pumice {

/// The sizes of a subgroup's cooperative multiply of M x K by K x N.
struct MatrixShape {
  int m, n, k;
  bool operator==(const MatrixShape&) const = default;
};

/// Which thread of a subgroup holds which element of a cooperative matrix. Vulkan leaves that to the driver.
///
/// Number the elements as `thread * elements in a thread + element`. Bit i of that number moves the element's row-major
/// position by `steps[i]`; the steps beyond the matrix's size are 0.
struct FragmentLayout {
  using Steps = std::array<int, 8>;
  Steps a, b, sum;
  bool operator==(const FragmentLayout&) const = default;
};

struct Capabilities {
  uint64_t max_binding_bytes = uint64_t{128} << 20U;
  uint64_t max_buffer_bytes = uint64_t{1} << 30U;
  uint32_t max_storage_buffers = 4;
  uint32_t max_shared_bytes = 16384;
  uint32_t max_threads = 128;  ///< In a one-dimensional workgroup.
  std::array<uint32_t, 3> max_groups{65535, 65535, 65535};

  /// The size that pipelines can demand, with full subgroups; 0 where it cannot be relied on.
  uint32_t subgroup_size = 0;
  /// Arithmetic and shuffles across a subgroup, in compute shaders.
  bool subgroup_arithmetic = false;
  bool storage_16bit = false;  ///< `storageBuffer16BitAccess` with `shaderInt16`.
  bool storage_8bit = false;   ///< `storageBuffer8BitAccess` with `shaderInt8`.
  bool preserves_nan = false;  ///< `shaderSignedZeroInfNanPreserveFloat32`.
  bool integer_dot = false;    ///< `shaderIntegerDotProduct`, in hardware for four packed signed bytes.
  /// `vulkanMemoryModel` is on without `vulkanMemoryModelDeviceScope`, so no kernel may use Device scope.
  bool needs_memory_model = false;
  bool mixed_integer_dot = false;  ///< The same for signed by unsigned bytes.
  bool half_arithmetic = false;    ///< `shaderFloat16`, with `storage_16bit`.
  /// `shaderRoundingModeRTEFloat16`, with `half_arithmetic`, for halves alone.
  bool rounds_half_conversions = false;
  /// The elements that a uniform texel buffer can have.
  uint32_t max_texels = 65536;
  /// Whether the driver leaves float arithmetic in its order unasked, and asking makes it slow.
  bool keeps_float_order = false;
  /// Of float16 into float32: `VK_KHR_cooperative_matrix` with `shaderFloat16`, `vulkanMemoryModel`, SPIR-V 1.5 and a
  /// known subgroup size.
  std::optional<MatrixShape> matrix;
  /// Of signed bytes into int32, with `shaderInt8`. It counts only beside `matrix`.
  std::optional<MatrixShape> byte_matrix;
  /// Of `matrix`, where it is on record. It is checked on the device before a kernel relies on it.
  std::optional<FragmentLayout> fragments;
  /// `VK_NV_cooperative_matrix2` with workgroup scope, flexible dimensions, reductions, conversions, per-element
  /// operations, tensor addressing and block loads.
  bool matrix2 = false;

  /// Multiprocessors or compute units; 0 if the driver does not tell.
  uint32_t compute_units = 0;
  GpuFamily family;

  /// `compute_units`, or else the family's guess.
  int64_t likely_compute_units() const { return compute_units != 0 ? compute_units : family.compute_units; }
  /// The floating-point operations that one submission, and so one dispatch, should stay under.
  double submission_flops() const { return family.submission_flops * static_cast<double>(likely_compute_units()); }
};

}  // namespace pumice
