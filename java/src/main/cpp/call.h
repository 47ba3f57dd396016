// One call from Java: its arguments, its results and its exceptions.
#pragma once

#include <jni.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "pumice/c_api.h"

namespace pumice::java {

/// Unwinds to the native method, once Java has an exception pending.
struct Pending {};

using OwnedTensor = std::unique_ptr<pumice_tensor, decltype(&pumice_tensor_free)>;

template <class T>
T* from_handle(jlong handle) {
  return reinterpret_cast<T*>(static_cast<intptr_t>(handle));
}

inline jlong to_handle(void* object) { return reinterpret_cast<intptr_t>(object); }

/// The C interface's array of options, pointing into `text`.
inline std::vector<const char*> words_of(const std::string& text) {
  std::vector<const char*> words;
  for (size_t at = 0; at < text.size(); at += std::strlen(&text[at]) + 1) words.push_back(&text[at]);
  words.push_back(nullptr);
  return words;
}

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

  jbyteArray to_java(std::string_view text) const {
    if (text.size() > INT32_MAX) fail(PUMICE_OUT_OF_MEMORY, "a Java array holds at most 2 GiB");
    const auto size = static_cast<jsize>(text.size());
    jbyteArray bytes = env_->NewByteArray(size);
    check();
    env_->SetByteArrayRegion(bytes, 0, size, reinterpret_cast<const jbyte*>(text.data()));
    return bytes;
  }

  std::string text(jbyteArray bytes) const {
    std::string text(env_->GetArrayLength(bytes), '\0');
    env_->GetByteArrayRegion(bytes, 0, static_cast<jsize>(text.size()), reinterpret_cast<jbyte*>(text.data()));
    return text;
  }

  std::vector<jlong> numbers(jlongArray array) const {
    std::vector<jlong> values(env_->GetArrayLength(array));
    env_->GetLongArrayRegion(array, 0, static_cast<jsize>(values.size()), values.data());
    return values;
  }

  jlongArray to_java(const jlong* values, size_t count) const {
    jlongArray array = env_->NewLongArray(static_cast<jsize>(count));
    check();
    if (count > 0) env_->SetLongArrayRegion(array, 0, static_cast<jsize>(count), values);
    return array;
  }

  OwnedTensor borrow(jint dtype, jlongArray shape, jobject buffer) const {
    const std::vector<jlong> sizes = numbers(shape);
    pumice_tensor* tensor = nullptr;
    check(pumice_tensor_borrow(dtype, reinterpret_cast<const int64_t*>(sizes.data()), sizes.size(),
                               env_->GetDirectBufferAddress(buffer), &tensor));
    return {tensor, pumice_tensor_free};
  }

  OwnedTensor borrow(jsize position, jintArray dtypes, jobjectArray shapes, jobjectArray buffers) const {
    jint dtype = 0;
    env_->GetIntArrayRegion(dtypes, position, 1, &dtype);
    auto* shape = static_cast<jlongArray>(env_->GetObjectArrayElement(shapes, position));
    jobject buffer = env_->GetObjectArrayElement(buffers, position);
    OwnedTensor tensor = borrow(dtype, shape, buffer);
    env_->DeleteLocalRef(shape);
    env_->DeleteLocalRef(buffer);
    return tensor;
  }

  jlongArray shape_of(const pumice_tensor* tensor) const {
    return to_java(reinterpret_cast<const jlong*>(pumice_tensor_shape(tensor)), pumice_tensor_rank(tensor));
  }

  /// The tensor's own memory; null if it has none that the host can reach.
  jobject elements_of(pumice_tensor* tensor) const {
    const size_t size = pumice_tensor_byte_count(tensor);
    void* data = pumice_tensor_data(tensor);
    if (size == 0 || data == nullptr) return nullptr;
    if (size > INT32_MAX) fail(PUMICE_OUT_OF_MEMORY, "an output is larger than the 2 GiB that a Java buffer holds");
    jobject elements = env_->NewDirectByteBuffer(data, static_cast<jlong>(size));
    check();
    return elements;
  }

  void add_output(jobject list, pumice_tensor* tensor, bool is_scalar) const {
    jlongArray shape = shape_of(tensor);
    jobject elements = elements_of(tensor);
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

}  // namespace pumice::java
