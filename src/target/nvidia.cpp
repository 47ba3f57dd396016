// NVIDIA. Everything here was measured on an H100 or H200.
#include "target/vendors.h"

namespace pumice {

// Fitted to timings of about 30 tilings for each matmul of the benchmark networks.
const MatmulCosts h200_register_costs{
    .work = {.multiply = 0.0112, .read = 0.00548, .move = 0.222, .uneven = 0.164, .narrow = 0.372, .finish = 0.0669},
    .chain = {.step = 91.5,
              .multiply = 0.414,
              .read = 2.76,
              .move = 107,
              .uneven = 21.3,
              .finish = 373,
              .pad = 78.1,
              .load = 60,
              .join = 4100,
              .join_part = 0.11},
    .registers = {.least = 60.1, .sum = 2.15, .vector = 4.85, .load = 0.91, .pad = 1.99, .read = -0.57},
    .overlap = 1.76,
    .even = 0.359};
const MatmulCosts h200_matrix_costs{
    .work = {.multiply = 0.0000145, .read = 0.0171, .move = 0.249, .uneven = 0.067, .narrow = 0.201, .finish = 0.343},
    .chain = {.step = 730,
              .multiply = 0.00361,
              .read = 0.0187,
              .move = 23.1,
              .uneven = 4.45,
              .finish = 80.4,
              .pad = 41.3,
              .load = 78,
              .join = 2730,
              .join_part = 0.35},
    .registers = {.least = 36.3, .sum = 1.45, .vector = 3.96, .load = 0.9, .pad = 2.76, .read = 0.63},
    .overlap = 1.48,
    .even = 0.044};
const FragmentCosts h200_fragment_costs{.multiply = 13,
                                        .work = {.load = 5.36,
                                                 .read = 6.06,
                                                 .fetch = 3.16,
                                                 .narrow = 1.29,
                                                 .pad = 1.55,
                                                 .decode = 1.66,
                                                 .start = 7.8,
                                                 .finish = 1.62,
                                                 .slice = 59.3,
                                                 .part = 232},
                                        .chain = {.start = 816,
                                                  .step = 473,
                                                  .step_ahead = 180,
                                                  .barrier = 267,
                                                  .multiply = 5.7,
                                                  .load = 38.6,
                                                  .read = 22.1,
                                                  .pad = 26.3,
                                                  .decode = 42.8,
                                                  .finish = 32,
                                                  .pass = 308,
                                                  .slice = 89.9,
                                                  .join = 3600,
                                                  .part = 51.1,
                                                  .crowding = 18.3},
                                        .loop_code = 16.5,
                                        .epilogue_code = 56,
                                        .overlap = 5.45,
                                        .even = 0.101};

namespace {

using vendors::recent_gpu;

bool makes(const GpuIdentity& gpu) { return gpu.vendor_id == 0x10de; }

GpuFamily family(const GpuIdentity& /*gpu*/) {
  return {.name = "nvidia",
          .registers = 255,
          .subgroup_size = 32,
          .compute_units = 8,
          // The driver gives this much shared memory on a compute queue, though the chip may have more.
          .unit = {.threads = 2048, .registers = 65536, .shared_bytes = 100 << 10, .reserved_shared_bytes = 1 << 10},
          .stages_tiles = true,
          .prefers_matrices = true,
          .rounds_halves = true,
          // Its compiler spills a little by choice, and the cost model was fitted with that.
          .avoids_spills = false,
          .polls_fences = true,
          .submission_flops = 4e9};
}

/// Two of PTX's mma.m16n8k16 side by side.
constexpr FragmentLayout fragments{
    .a = {1, 8, 128, 2, 4, 16, 32, 64}, .b = {16, 128, 8, 32, 64, 1, 2, 4}, .sum = {1, 8, 128, 2, 4, 16, 32, 64}};

void apply_quirks(Capabilities& capabilities, const GpuIdentity& /*gpu*/) {
  if (capabilities.matrix == MatrixShape{16, 16, 16} && capabilities.subgroup_size == 32)
    capabilities.fragments = fragments;
}

std::vector<NamedGpu> named() {
  Capabilities h100 = recent_gpu(family({}), 32);
  h100.max_shared_bytes = 48 << 10;
  h100.max_groups[0] = INT32_MAX;
  h100.integer_dot = h100.mixed_integer_dot = h100.matrix2 = true;
  h100.matrix = {16, 16, 16};
  h100.byte_matrix = {16, 16, 32};
  h100.fragments = fragments;
  h100.compute_units = 132;
  return {{"nvidia-h100", h100}};
}

}  // namespace

const vendors::Vendor vendors::nvidia{makes, family, apply_quirks, named};

}  // namespace pumice
