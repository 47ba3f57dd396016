// A device for tests of the engine, with a small network to run on it.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "graph/build.h"

namespace pumice::test {

Tensor random_tensor(std::vector<int64_t> shape, uint64_t seed);
/// Three dense layers, named "first", "second" and "third", on [rows, 24]. The rows are dynamic.
Graph three_layers();
/// How `engine` differs from the reference on `input`; empty if it does not.
std::string difference_from_reference(engine::Engine& engine, const Tensor& input);

/// The kind of the `Error` that `action` throws, if any.
std::optional<ErrorKind> error_of(const std::function<void()>& action);

class EngineTest : public testing::Test {
 protected:
  EngineTest();
  /// Fails if the validation layer spoke.
  void TearDown() override;

  /// Opens the device anew, on this test's cache folder, under the validation layer if that is installed.
  void reopen();

  std::string folder_;
  std::string log_;
  std::shared_ptr<engine::Runtime> runtime_;
  Tensor input_ = random_tensor({5, 24}, 0);
};

}  // namespace pumice::test
