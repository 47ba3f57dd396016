// Runs and times a program under a given choice of variants, for profiles and for tuning.
#pragma once

#include "engine/execution/host_io.h"
#include "engine/loading/device_program.h"

namespace pumice::engine {

/// What one way of planning gives, and how long it takes.
struct Trial {
  std::map<std::string, Choice> offers;
  std::vector<Tensor> outputs;  ///< From the first state.
  Profile profile;

  struct Total {
    double milliseconds = 0;
    int dispatches = 0;
  };
  /// The profile's dispatches, summed by problem.
  std::map<std::string, Total> times() const;
};

class Trials {
 public:
  /// The device must be idle, and the state is left undefined.
  Trials(DeviceProgram& program, HostIo& io, std::span<const Tensor> inputs, const SymbolValues& symbols)
      : program_(program), io_(io), inputs_(inputs), symbols_(symbols) {}

  /// Plans with these variants, runs once for the outputs, and times `repeats` more runs.
  Trial run(const Choices& forced, int repeats, double warm_up_ms = 150);

 private:
  DeviceProgram& program_;
  HostIo& io_;
  std::span<const Tensor> inputs_;
  const SymbolValues& symbols_;
  /// Those of earlier trials, which the next one is likely to need.
  vulkan::PipelineSet pipelines_;
};

}  // namespace pumice::engine
