// The native methods of org.pumice.Native for devices and models, over the C interface.
#include "call.h"

using namespace pumice::java;

extern "C" {

JNIEXPORT jlong JNICALL Java_org_pumice_Native_openDevice(JNIEnv* env, jclass bridge, jbyteArray options) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_device* device = nullptr;
    call.check(pumice_device_open(words_of(call.text(options)).data(), nullptr, nullptr, &device));
    return to_handle(device);
  });
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_shareDevice(JNIEnv* env, jclass bridge, jlong device) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_device* shared = nullptr;
    call.check(pumice_device_share(from_handle<pumice_device>(device), &shared));
    return to_handle(shared);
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

JNIEXPORT jlong JNICALL Java_org_pumice_Native_loadDescriptor(JNIEnv* env, jclass bridge, jlong device, jint descriptor,
                                                              jlong offset, jlong size, jbyteArray options) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_model* model = nullptr;
    call.check(pumice_model_load_descriptor(from_handle<pumice_device>(device), descriptor, offset, size,
                                            words_of(call.text(options)).data(), &model));
    return to_handle(model);
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_save(JNIEnv* env, jclass bridge, jlong model, jbyteArray path,
                                                   jbyteArray names, jobjectArray contents) {
  guarded(env, bridge, [&](const Call& call) {
    const std::string all_names = call.text(names);
    const std::vector<const char*> words = words_of(all_names);
    std::vector<std::string> held(env->GetArrayLength(contents));
    std::vector<pumice_attachment> attachments;
    for (std::string& bytes : held) {
      jobject array = env->GetObjectArrayElement(contents, static_cast<jsize>(attachments.size()));
      bytes = call.text(static_cast<jbyteArray>(array));
      env->DeleteLocalRef(array);
      attachments.push_back({words[attachments.size()], bytes.data(), bytes.size()});
    }
    call.check(pumice_model_save(from_handle<pumice_model>(model), call.text(path).c_str(), nullptr, attachments.data(),
                                 attachments.size()));
  });
}

JNIEXPORT jbyteArray JNICALL Java_org_pumice_Native_attachment(JNIEnv* env, jclass bridge, jlong model,
                                                               jbyteArray name) {
  return guarded(env, bridge, [&](const Call& call) {
    const char* bytes = nullptr;
    size_t size = 0;
    call.check(pumice_model_attachment(from_handle<pumice_model>(model), call.text(name).c_str(), &bytes, &size));
    return call.to_java(std::string_view(bytes, size));
  });
}

JNIEXPORT jbyteArray JNICALL Java_org_pumice_Native_attachmentName(JNIEnv* env, jclass bridge, jlong model,
                                                                   jint position) {
  return guarded(env, bridge, [&](const Call& call) {
    const char* name = nullptr;
    call.check(pumice_model_attachment_name(from_handle<pumice_model>(model), position, &name));
    return name != nullptr ? call.to_java(name) : nullptr;
  });
}

JNIEXPORT jlong JNICALL Java_org_pumice_Native_loadMethod(JNIEnv* env, jclass bridge, jlong model, jbyteArray name) {
  return guarded(env, bridge, [&](const Call& call) {
    pumice_model* method = nullptr;
    call.check(pumice_model_method(from_handle<pumice_model>(model), call.text(name).c_str(), &method));
    return to_handle(method);
  });
}

JNIEXPORT jint JNICALL Java_org_pumice_Native_inputPosition(JNIEnv* env, jclass bridge, jlong model, jbyteArray name) {
  return guarded(env, bridge, [&](const Call& call) {
    size_t position = 0;
    call.check(pumice_model_input_position(from_handle<pumice_model>(model), call.text(name).c_str(), &position));
    return static_cast<jint>(position);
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

JNIEXPORT void JNICALL Java_org_pumice_Native_prepare(JNIEnv* env, jclass bridge, jlong model, jobjectArray given) {
  guarded(env, bridge, [&](const Call& call) {
    std::vector<std::vector<jlong>> sizes(env->GetArrayLength(given));
    std::vector<const int64_t*> shapes;
    std::vector<size_t> ranks;
    for (std::vector<jlong>& own : sizes) {
      auto* shape = static_cast<jlongArray>(env->GetObjectArrayElement(given, static_cast<jsize>(ranks.size())));
      if (shape != nullptr) own = call.numbers(shape);
      env->DeleteLocalRef(shape);
      shapes.push_back(own.empty() ? nullptr : reinterpret_cast<const int64_t*>(own.data()));
      ranks.push_back(own.size());
    }
    call.check(pumice_model_prepare(from_handle<pumice_model>(model), shapes.data(), ranks.data(), ranks.size()));
  });
}

JNIEXPORT void JNICALL Java_org_pumice_Native_freeModel(JNIEnv* /*env*/, jclass /*bridge*/, jlong model) {
  pumice_model_free(from_handle<pumice_model>(model));
}

}  // extern "C"
