// The native methods of org.pumice.Native for generating tokens.
#include "call.h"

using namespace pumice::java;

namespace {

struct Listener {
  JNIEnv* env;
  jobject callback;
  jmethodID on_result;
};

/// An exception of the callback ends the answer, and stays pending.
int32_t tell(void* user, int64_t token) {
  const auto& [env, callback, on_result] = *static_cast<Listener*>(user);
  env->CallVoidMethod(callback, on_result, static_cast<jlong>(token));
  return env->ExceptionCheck() == JNI_TRUE ? 0 : 1;
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_org_pumice_Native_createGenerator(JNIEnv* env, jclass bridge, jlong model) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_generator* generator = nullptr;
    call.check(pumice_generator_create(from_handle<pumice_model>(model), &generator));
    return to_handle(generator);
  });
}

JNIEXPORT jint JNICALL Java_org_pumice_Native_generate(JNIEnv* env, jclass bridge, jlong generator, jlongArray prompt,
                                                       jbyteArray options, jobject callback) {
  return guarded(env, bridge, [&](const Call& call) {
    const std::vector<jlong> tokens = call.numbers(prompt);
    Listener listener{env, callback, env->GetMethodID(env->GetObjectClass(callback), "onResult", "(J)V")};
    call.check();
    pumice_finish_reason reason = 0;
    const pumice_status status = pumice_generator_generate(
        from_handle<pumice_generator>(generator), reinterpret_cast<const int64_t*>(tokens.data()), tokens.size(),
        words_of(call.text(options)).data(), tell, &listener, &reason);
    call.check();
    call.check(status);
    return jint{reason};
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_stopGenerator(JNIEnv* /*env*/, jclass /*bridge*/, jlong generator) {
  pumice_generator_stop(from_handle<pumice_generator>(generator));
}

JNIEXPORT void JNICALL Java_org_pumice_Native_resetGenerator(JNIEnv* env, jclass bridge, jlong generator) {
  guarded(env, bridge,
          [&](const Call& call) { call.check(pumice_generator_reset(from_handle<pumice_generator>(generator))); });
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_contextLength(JNIEnv* /*env*/, jclass /*bridge*/, jlong generator) {
  return pumice_generator_context_length(from_handle<pumice_generator>(generator));
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeGenerator(JNIEnv* /*env*/, jclass /*bridge*/, jlong generator) {
  pumice_generator_free(from_handle<pumice_generator>(generator));
}

}  // extern "C"
