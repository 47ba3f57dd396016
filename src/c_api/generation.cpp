#include "base/scoped.h"
#include "c_api/calls.h"
#include "c_api/options.h"

using namespace pumice;
using c_api::guarded;
using c_api::need;

struct pumice_generator {
  Generator generator;
  /// Answers take turns. A callback that starts another gets an error, and not a deadlock.
  std::recursive_mutex mutex;
  bool is_answering = false;
};

static_assert(PUMICE_STOPPED == static_cast<int>(FinishReason::stopped));

pumice_status pumice_generator_create(const pumice_model* model, pumice_generator** generator) {
  return guarded([&] {
    pumice_generator*& place = need(generator, "generator");
    place = new pumice_generator{Generator(need(model, "model").model)};
  });
}

pumice_status pumice_generator_generate(pumice_generator* generator, const int64_t* prompt, size_t count,
                                        const char* const* options, pumice_token_callback on_token, void* user,
                                        pumice_finish_reason* reason) {
  return guarded([&] {
    pumice_finish_reason& place = need(reason, "reason");
    need(on_token, "on_token");
    const std::lock_guard lock(need(generator, "generator").mutex);
    if (generator->is_answering) fail(ErrorKind::invalid_argument, "a callback cannot start another answer");
    const Scoped answering(generator->is_answering, true);
    place = static_cast<pumice_finish_reason>(
        generator->generator.generate(need(prompt, count, "prompt"), c_api::parse_generation_options(options),
                                      [&](int64_t token) { return on_token(user, token) != 0; }));
  });
}

void pumice_generator_stop(pumice_generator* generator) {
  if (generator != nullptr) generator->generator.stop();
}

pumice_status pumice_generator_reset(pumice_generator* generator) {
  return guarded([&] { need(generator, "generator").generator.reset(); });
}

int64_t pumice_generator_context_length(const pumice_generator* generator) {
  return generator != nullptr ? generator->generator.context_length() : 0;
}

void pumice_generator_free(pumice_generator* generator) { delete generator; }
