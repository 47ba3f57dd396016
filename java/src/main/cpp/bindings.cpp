// The native methods of org.pumice.Native for device tensors and bindings, over the C interface.
#include "call.h"

using namespace pumice::java;

extern "C" {

JNIEXPORT jlong JNICALL Java_org_pumice_Native_allocateTensor(JNIEnv* env, jclass bridge, jlong device, jint dtype,
                                                              jlongArray shape, jint residence) {
  return guarded(env, bridge, [&](const Call& call) {
    const std::vector<jlong> sizes = call.numbers(shape);
    pumice_tensor* tensor = nullptr;
    call.check(pumice_tensor_allocate(from_handle<pumice_device>(device), dtype,
                                      reinterpret_cast<const int64_t*>(sizes.data()), sizes.size(), residence,
                                      &tensor));
    return to_handle(tensor);
  });
}

JNIEXPORT jint JNICALL Java_org_pumice_Native_dtypeOf(JNIEnv* /*env*/, jclass /*bridge*/, jlong tensor) {
  return pumice_tensor_dtype(from_handle<pumice_tensor>(tensor));
}

JNIEXPORT jlongArray JNICALL Java_org_pumice_Native_shapeOf(JNIEnv* env, jclass bridge, jlong tensor) {
  return guarded(env, bridge, [&](const Call& call) { return call.shape_of(from_handle<pumice_tensor>(tensor)); });
}

JNIEXPORT jobject JNICALL Java_org_pumice_Native_elementsOf(JNIEnv* env, jclass bridge, jlong tensor) {
  return guarded(env, bridge, [&](const Call& call) { return call.elements_of(from_handle<pumice_tensor>(tensor)); });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_upload(JNIEnv* env, jclass bridge, jlong tensor, jint dtype,
                                                     jlongArray shape, jobject elements) {
  guarded(env, bridge, [&](const Call& call) {
    call.check(pumice_tensor_upload(from_handle<pumice_tensor>(tensor), call.borrow(dtype, shape, elements).get()));
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_download(JNIEnv* env, jclass bridge, jlong tensor, jobject list) {
  guarded(env, bridge, [&](const Call& call) {
    pumice_tensor* elements = nullptr;
    call.check(pumice_tensor_download(from_handle<pumice_tensor>(tensor), &elements));
    call.add_output(list, OwnedTensor(elements, pumice_tensor_free).get(), false);
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeTensor(JNIEnv* /*env*/, jclass /*bridge*/, jlong tensor) {
  pumice_tensor_free(from_handle<pumice_tensor>(tensor));
}

JNIEXPORT jlongArray JNICALL Java_org_pumice_Native_bind(JNIEnv* env, jclass bridge, jlong handle, jlongArray given,
                                                         jint residence) {
  return guarded(env, bridge, [&](const Call& call) {
    auto* model = from_handle<pumice_model>(handle);
    std::vector<pumice_tensor*> inputs;
    for (const jlong input : call.numbers(given)) inputs.push_back(from_handle<pumice_tensor>(input));
    std::vector<pumice_tensor*> outputs(pumice_model_output_count(model));
    // Nothing may fail once the handles exist.
    std::vector<jlong> handles(outputs.size() + 1);
    jlongArray result = call.to_java(handles.data(), handles.size());
    pumice_binding* binding = nullptr;
    call.check(
        pumice_model_bind(model, inputs.data(), inputs.size(), residence, outputs.data(), outputs.size(), &binding));
    for (size_t i = 0; i < outputs.size(); ++i) handles[i] = to_handle(outputs[i]);
    handles.back() = to_handle(binding);
    env->SetLongArrayRegion(result, 0, static_cast<jsize>(handles.size()), handles.data());
    return result;
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_start(JNIEnv* env, jclass bridge, jlong binding) {
  guarded(env, bridge,
          [&](const Call& call) { call.check(pumice_binding_start(from_handle<pumice_binding>(binding))); });
}

JNIEXPORT jboolean JNICALL Java_org_pumice_Native_isDone(JNIEnv* /*env*/, jclass /*bridge*/, jlong binding) {
  return static_cast<jboolean>(pumice_binding_is_done(from_handle<pumice_binding>(binding)) != 0);
}

JNIEXPORT void JNICALL Java_org_pumice_Native_await(JNIEnv* env, jclass bridge, jlong binding) {
  guarded(env, bridge,
          [&](const Call& call) { call.check(pumice_binding_wait(from_handle<pumice_binding>(binding))); });
}

JNIEXPORT jlongArray JNICALL Java_org_pumice_Native_outputShape(JNIEnv* env, jclass bridge, jlong binding,
                                                                jint position, jint rank) {
  return guarded(env, bridge, [&](const Call& call) {
    std::vector<jlong> sizes(rank);
    call.check(pumice_binding_output_shape(from_handle<pumice_binding>(binding), position,
                                           reinterpret_cast<int64_t*>(sizes.data())));
    return call.to_java(sizes.data(), sizes.size());
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeBinding(JNIEnv* /*env*/, jclass /*bridge*/, jlong binding) {
  pumice_binding_free(from_handle<pumice_binding>(binding));
}

}  // extern "C"
