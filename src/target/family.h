// What is fast on a family of GPUs, as plain data. Kernels and cost models read this, and never a vendor's id.
// The defaults describe an unknown GPU, and are the most cautious of all families'.
#pragma once

#include <cstdint>
#include <string_view>

namespace pumice {

/// The coefficients of the cost model of staged matmuls, in cycles.
struct MatmulCosts {
  /// Cycles in which a unit is busy, whatever else runs on it.
  struct Work {
    double multiply, read;  ///< For each product, and each element read from shared memory.
    double move;            ///< For each vector staged.
    double uneven, narrow;  ///< More, if a thread's vectors are at different depths; if lines are under 128 bytes.
    double finish;          ///< For each sum.
  } work;
  /// Cycles in one thread's chain of waits.
  struct Chain {
    double step;
    double multiply, read, move, uneven, finish;
    double pad, load;        ///< More for each vector that may be padding, and each load in it beyond the first.
    double join, join_part;  ///< Of split-K: once, and for each partial sum.
  } chain;
  struct Registers {
    double least, sum, vector, load, pad, read;
  } registers;
  double overlap;  ///< The norm in which work and chain add up.
  double even;     ///< How far units share out a last, partial round of workgroups.
};

/// The same for matmuls on known fragments. Loads are of 16 bytes a thread, and multiplies of one matrix.
struct FragmentCosts {
  double multiply;  ///< Cycles of one set of matrix cores. It is measured by itself, and not fitted.
  /// Cycles in which a unit is busy, for each subgroup.
  struct Work {
    double load, read;
    double fetch,
        narrow;          ///< For each load of the workgroup that no other repeats; more, if it takes half a cache line.
    double pad, decode;  ///< More for each load that may be padding, and each instruction on one of its elements.
    double start, finish;  ///< Once; for each matrix of sums and instruction of the epilogue.
    double slice, part;    ///< For each matrix of sums under sliced-K, and under split-K.
  } work;
  /// Cycles in one thread's chain of waits.
  struct Chain {
    double start, step, step_ahead, barrier, multiply, load, read, pad, decode, finish;
    double pass, slice, join, part;
    double crowding;  ///< For each multiply, as the registers run out.
  } chain;
  /// Cycles to fetch the code, which a dispatch finds cold: for each multiply, and each instruction of the epilogue.
  double loop_code, epilogue_code;
  double overlap, even;  ///< As above.
};

/// Fitted on an H200. No other family has been timed, so they all rank staged tiles by these.
extern const MatmulCosts h200_register_costs, h200_matrix_costs;
extern const FragmentCosts h200_fragment_costs;

struct GpuFamily {
  std::string_view name = "unknown";

  /// The 32-bit registers that a thread can use before it spills, or leaves too few threads resident.
  int registers = 64;
  /// Whether the compiler starts all loads of a loop's body at its top, where each takes registers.
  bool hoists_loads = false;
  /// The subgroup size to ask for, where there is a choice.
  uint32_t subgroup_size = 16;
  /// A guess at the multiprocessors, for a driver that does not tell.
  uint32_t compute_units = 4;
  /// What the workgroups on one of them have between them.
  struct Unit {
    int threads = 512;
    int registers = 32768;
    int shared_bytes = 32 << 10;
    int reserved_shared_bytes = 0;  ///< What the driver adds for each workgroup.
  } unit;
  /// Cycles from a load to its value.
  double memory_latency = 500;

  /// Whether shared memory is on the chip and fast enough that staging a matmul's tiles there pays.
  bool stages_tiles = false;
  /// Multiply-adds of halves in the time of one of floats. At 2, products are summed in halves over short runs.
  int half_rate = 1;
  /// Whether 16-bit values have registers of their own, so that halves are best loaded as such and not as words.
  bool has_half_registers = false;
  /// Whether cooperative matrices are known to beat plain arithmetic. Otherwise they are left to tuning.
  bool prefers_matrices = false;
  /// Whether reads through the texture unit have a cache that reads of storage buffers lack.
  bool prefers_texels = false;
  /// Whether packing floats into halves is known to round to the nearest. Vulkan allows it to truncate.
  bool rounds_halves = false;
  /// Whether a variant that the driver says spills gives way to the next.
  bool avoids_spills = true;
  /// Whether compiling a large kernel takes longer than running it, as on a software driver.
  bool compiles_slowly = false;

  /// Whether the host may spin on a fence for short work. That costs a phone more power than it saves time.
  bool polls_fences = false;
  /// The floating-point operations in one submission, for each unit. A GPU cannot draw a frame in the middle of one.
  double submission_flops = 2e8;

  const MatmulCosts* register_costs = &h200_register_costs;
  const MatmulCosts* matrix_costs = &h200_matrix_costs;
  const FragmentCosts* fragment_costs = &h200_fragment_costs;

  /// Whether kernels must count their registers: they neither prefetch nor unroll far.
  bool has_few_registers() const { return registers <= 128; }
  /// Whether a kernel that keeps many loads in flight could spill.
  bool has_register_budget() const { return registers < 255; }
};

}  // namespace pumice
