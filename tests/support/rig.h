// An open device that runs bare plans, under the validation layer and spirv-val where they are installed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "target/capabilities.h"

namespace pumice::test {

/// The value of an environment variable, or nothing.
std::string environment(const char* name);

bool has_validator();
/// Whether spirv-val accepts the module. It prints its reasons if not.
bool is_valid(const plan::Module& module, const Capabilities& capabilities);

class Rig {
 public:
  /// `emulate` is as in `DeviceOptions`.
  explicit Rig(const std::string& emulate);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  const Capabilities& capabilities() const;
  std::string missing_tools() const;

  /// The outputs of the last of `steps` runs. Throws if a module is invalid, the validation layer speaks, or doing it
  /// all again gives other bits.
  std::vector<Tensor> run(const plan::Residents& residents, const plan::Plan& plan, const std::vector<Tensor>& inputs,
                          int steps);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace pumice::test
