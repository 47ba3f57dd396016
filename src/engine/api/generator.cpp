// The public `Generator`, over the engine.
#include "pumice/generator.h"

#include <array>

#include "engine/engine.h"
#include "engine/generation/generation_loop.h"

namespace pumice {

std::string_view name_of(FinishReason reason) {
  constexpr std::array<std::string_view, 5> names{"none", "stop_token", "length", "context_full", "stopped"};
  return names.at(static_cast<size_t>(reason));
}

Generator::Generator(const Model& model) {
  const engine::DeviceCall call(*model.engine_->runtime());
  loop_ = make_process_bound<engine::GenerationLoop>(model.engine_);
}

Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

FinishReason Generator::generate(std::span<const int64_t> prompt, const GenerationOptions& options,
                                 const std::function<bool(int64_t)>& on_token) {
  start(prompt, options);
  while (const std::optional<int64_t> token = next()) {
    if (!on_token(*token)) stop();
  }
  return finish_reason();
}

void Generator::start(std::span<const int64_t> prompt, const GenerationOptions& options) {
  const engine::DeviceCall call(loop_->runtime());
  loop_->start(prompt, options);
}

std::optional<int64_t> Generator::next() {
  const engine::DeviceCall call(loop_->runtime());
  return loop_->next();
}

void Generator::reset() {
  const engine::DeviceCall call(loop_->runtime());
  loop_->reset();
}

FinishReason Generator::finish_reason() const { return loop_->finish_reason(); }
void Generator::stop() { loop_->stop(); }
int64_t Generator::context_length() const { return loop_->context_length(); }
int64_t Generator::reused_tokens() const { return loop_->reused_tokens(); }

}  // namespace pumice
