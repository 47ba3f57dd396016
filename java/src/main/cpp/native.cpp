// The native methods of org.pumice.Native, over the C interface.
#include <jni.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "pumice/c_api.h"

namespace {

/// Unwinds to the native method, once Java has an exception pending.
struct Pending {};

using OwnedTensor = std::unique_ptr<pumice_tensor, decltype(&pumice_tensor_free)>;

template <class T>
T* from_handle(jlong handle) {
  return reinterpret_cast<T*>(static_cast<intptr_t>(handle));
}

jlong to_handle(void* object) { return reinterpret_cast<intptr_t>(object); }

/// One call from Java.
class Call {
 public:
  Call(JNIEnv* env, jclass bridge) : env_(env), bridge_(bridge) {}

  void check() const {
    if (env_->ExceptionCheck() == JNI_TRUE) throw Pending{};
  }

  void check(pumice_status status) const {
    if (status != PUMICE_OK) fail(status, pumice_last_error());
  }

  [[noreturn]] void fail(pumice_status status, const char* message) const {
    call_back("fail", "(I[B)V", static_cast<jint>(status), to_java(message));
    throw Pending{};
  }

  jbyteArray to_java(const char* text) const {
    const auto size = static_cast<jsize>(std::strlen(text));
    jbyteArray bytes = env_->NewByteArray(size);
    check();
    env_->SetByteArrayRegion(bytes, 0, size, reinterpret_cast<const jbyte*>(text));
    return bytes;
  }

  std::string text(jbyteArray bytes) const {
    std::string text(env_->GetArrayLength(bytes), '\0');
    env_->GetByteArrayRegion(bytes, 0, static_cast<jsize>(text.size()), reinterpret_cast<jbyte*>(text.data()));
    return text;
  }

  OwnedTensor borrow(jsize position, jintArray dtypes, jobjectArray shapes, jobjectArray buffers) const {
    jint dtype = 0;
    env_->GetIntArrayRegion(dtypes, position, 1, &dtype);
    auto* shape = static_cast<jlongArray>(env_->GetObjectArrayElement(shapes, position));
    std::vector<jlong> sizes(env_->GetArrayLength(shape));
    env_->GetLongArrayRegion(shape, 0, static_cast<jsize>(sizes.size()), sizes.data());
    jobject buffer = env_->GetObjectArrayElement(buffers, position);
    const void* data = env_->GetDirectBufferAddress(buffer);
    env_->DeleteLocalRef(shape);
    env_->DeleteLocalRef(buffer);
    pumice_tensor* tensor = nullptr;
    check(pumice_tensor_borrow(dtype, reinterpret_cast<const int64_t*>(sizes.data()), sizes.size(), data, &tensor));
    return {tensor, pumice_tensor_free};
  }

  void add_output(jobject list, pumice_tensor* tensor, bool is_scalar) const {
    const size_t size = pumice_tensor_byte_count(tensor);
    if (size > INT32_MAX) fail(PUMICE_OUT_OF_MEMORY, "an output is larger than the 2 GiB that a Java buffer holds");
    const auto rank = static_cast<jsize>(pumice_tensor_rank(tensor));
    jlongArray shape = env_->NewLongArray(rank);
    check();
    if (rank > 0) env_->SetLongArrayRegion(shape, 0, rank, reinterpret_cast<const jlong*>(pumice_tensor_shape(tensor)));
    jobject elements =
        size > 0 ? env_->NewDirectByteBuffer(pumice_tensor_data(tensor), static_cast<jlong>(size)) : nullptr;
    check();
    call_back("addOutput", "(Ljava/util/List;I[JLjava/nio/ByteBuffer;Z)V", list, jint{pumice_tensor_dtype(tensor)},
              shape, elements, static_cast<jboolean>(is_scalar));
    env_->DeleteLocalRef(shape);
    env_->DeleteLocalRef(elements);
  }

 private:
  template <class... Arguments>
  void call_back(const char* name, const char* signature, Arguments... arguments) const {
    jmethodID method = env_->GetStaticMethodID(bridge_, name, signature);
    check();
    env_->CallStaticVoidMethod(bridge_, method, arguments...);
    check();
  }

  JNIEnv* env_;
  jclass bridge_;
};

/// No C++ exception may reach the JVM.
template <class Body>
auto guarded(JNIEnv* env, jclass bridge, const Body& body) {
  using Result = decltype(body(Call(env, bridge)));
  try {
    return body(Call(env, bridge));
  } catch (const Pending&) {
  } catch (const std::bad_alloc&) {
    if (jclass type = env->FindClass("java/lang/OutOfMemoryError")) env->ThrowNew(type, "the host is out of memory");
  }
  return Result();
}

/// The C interface's array of options, pointing into `text`.
std::vector<const char*> words_of(const std::string& text) {
  std::vector<const char*> words;
  for (size_t at = 0; at < text.size(); at += std::strlen(&text[at]) + 1) words.push_back(&text[at]);
  words.push_back(nullptr);
  return words;
}

}  // namespace

extern "C" {

JNIEXPORT jlong JNICALL Java_org_pumice_Native_openDevice(JNIEnv* env, jclass bridge, jbyteArray options) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_device* device = nullptr;
    call.check(pumice_device_open(words_of(call.text(options)).data(), nullptr, nullptr, &device));
    return to_handle(device);
  });
}

JNIEXPORT jbyteArray JNICALL Java_org_pumice_Native_deviceName(JNIEnv* env, jclass bridge, jlong device) {
  return guarded(env, bridge, [&](const Call& call) {
    return call.to_java(pumice_device_name(from_handle<pumice_device>(device)));
  });
}

JNIEXPORT jbyteArray JNICALL Java_org_pumice_Native_calibrate(JNIEnv* env, jclass bridge, jlong device,
                                                              jbyteArray options, jintArray passed) {
  return guarded(env, bridge, [&](const Call& call) {
    int32_t verdict = 0;
    const char* report = nullptr;
    call.check(pumice_device_calibrate(from_handle<pumice_device>(device), words_of(call.text(options)).data(),
                                       &verdict, &report));
    const jint word = verdict;
    env->SetIntArrayRegion(passed, 0, 1, &word);
    return call.to_java(report);
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeDevice(JNIEnv* /*env*/, jclass /*bridge*/, jlong device) {
  pumice_device_free(from_handle<pumice_device>(device));
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_loadFile(JNIEnv* env, jclass bridge, jlong device, jbyteArray path,
                                                        jbyteArray options) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_model* model = nullptr;
    call.check(pumice_model_load(from_handle<pumice_device>(device), call.text(path).c_str(),
                                 words_of(call.text(options)).data(), &model));
    return to_handle(model);
  });
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_loadBuffer(JNIEnv* env, jclass bridge, jlong device, jobject file,
                                                          jbyteArray options) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_model* model = nullptr;
    call.check(pumice_model_load_memory(from_handle<pumice_device>(device), env->GetDirectBufferAddress(file),
                                        static_cast<size_t>(env->GetDirectBufferCapacity(file)),
                                        words_of(call.text(options)).data(), &model));
    return to_handle(model);
  });
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_loadMethod(JNIEnv* env, jclass bridge, jlong model, jbyteArray name) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_model* method = nullptr;
    call.check(pumice_model_method(from_handle<pumice_model>(model), call.text(name).c_str(), &method));
    return to_handle(method);
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_run(JNIEnv* env, jclass bridge, jlong handle, jintArray dtypes,
                                                  jobjectArray shapes, jobjectArray buffers, jobject list) {
  guarded(env, bridge, [&](const Call& call) {
    auto* model = from_handle<pumice_model>(handle);
    std::vector<OwnedTensor> owned;
    std::vector<pumice_tensor*> inputs;
    for (jsize i = 0; i < env->GetArrayLength(dtypes); ++i) {
      inputs.push_back(owned.emplace_back(call.borrow(i, dtypes, shapes, buffers)).get());
    }
    std::vector<pumice_tensor*> outputs(pumice_model_output_count(model));
    owned.reserve(owned.size() + outputs.size());
    call.check(pumice_model_run(model, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    for (pumice_tensor* output : outputs) owned.emplace_back(output, pumice_tensor_free);
    for (size_t i = 0; i < outputs.size(); ++i) {
      pumice_spec spec;
      call.check(pumice_model_output(model, i, &spec));
      call.add_output(list, outputs[i], spec.is_scalar != 0);
    }
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_reset(JNIEnv* env, jclass bridge, jlong model) {
  guarded(env, bridge, [&](const Call& call) { call.check(pumice_model_reset(from_handle<pumice_model>(model))); });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeModel(JNIEnv* /*env*/, jclass /*bridge*/, jlong model) {
  pumice_model_free(from_handle<pumice_model>(model));
}

}  // extern "C"
