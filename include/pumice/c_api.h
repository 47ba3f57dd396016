// The C interface. Its functions and constants keep their meaning in every later release.
//
// Options are an array of "name=value" strings that ends with NULL; NULL itself stands for the defaults. All text is
// UTF-8. Objects may be used from several threads and freed in any order, and freeing NULL does nothing. After a
// failure, what a call should have returned through a pointer is unchanged.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "pumice/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pumice_status {
  PUMICE_OK = 0,
  PUMICE_INVALID_ARGUMENT = 1,  ///< A bad option, or an input that the model does not accept.
  PUMICE_INVALID_FILE = 2,      ///< A file that is missing, unreadable or damaged.
  PUMICE_UNSUPPORTED = 3,       ///< A valid model that uses something Pumice cannot lower.
  PUMICE_DEVICE = 4,            ///< No usable device, or the model exceeds the device's limits.
  PUMICE_OUT_OF_MEMORY = 5,
  PUMICE_DEVICE_LOST = 6,
  PUMICE_TIMEOUT = 7,
  PUMICE_CANCELLED = 8,
  PUMICE_INTERNAL = 9,  ///< A fault in Pumice itself.
} pumice_status;

/// One of the constants below. It is an integer, so that a value from a later release is refused and not undefined.
typedef int32_t pumice_dtype;
enum {
  PUMICE_BOOL = 0,
  PUMICE_UINT8 = 1,
  PUMICE_INT8 = 2,
  PUMICE_INT16 = 3,
  PUMICE_INT32 = 4,
  PUMICE_INT64 = 5,
  PUMICE_FLOAT16 = 6,
  PUMICE_BFLOAT16 = 7,
  PUMICE_FLOAT32 = 8,
  PUMICE_FLOAT64 = 9,
  PUMICE_UINT16 = 10,
  PUMICE_UINT32 = 11,
  PUMICE_COMPLEX64 = 12,  ///< The real part and then the imaginary part, as floats.
  PUMICE_COMPLEX128 = 13,
};

/// Where the elements of a tensor on a device are.
typedef int32_t pumice_residence;
enum {
  PUMICE_MAPPED = 0,     ///< The host reads and writes them in place.
  PUMICE_ON_DEVICE = 1,  ///< In the device's fastest memory, for what passes between models.
};

/// Why an answer ended.
typedef int32_t pumice_finish_reason;
enum {
  PUMICE_STOP_TOKEN = 1,    ///< The model ended it.
  PUMICE_LENGTH = 2,        ///< It has max_new_tokens.
  PUMICE_CONTEXT_FULL = 3,  ///< The prompt and the answer fill the context.
  PUMICE_STOPPED = 4,       ///< By `pumice_generator_stop`, or by the callback.
};

typedef struct pumice_device pumice_device;
typedef struct pumice_model pumice_model;
typedef struct pumice_tensor pumice_tensor;
typedef struct pumice_binding pumice_binding;
typedef struct pumice_generator pumice_generator;

/// An input or output of a model. Its pointers are valid while the model is.
typedef struct pumice_spec {
  const char* name;
  const int64_t* shape;  ///< -1 where the size is dynamic.
  size_t rank;
  pumice_dtype dtype;
  int32_t is_scalar;  ///< A Python number in PyTorch, and a 0-d tensor here.
} pumice_spec;

/// `level` is 0 for debugging, 1 for information, 2 for a warning and 3 for an error. It is called from any thread.
typedef void (*pumice_log_callback)(void* user, int32_t level, const char* message);

/// Returns non-zero to go on.
typedef int32_t (*pumice_token_callback)(void* user, int64_t token);

/// A file that travels in a packed file.
typedef struct pumice_attachment {
  const char* name;
  const void* bytes;
  size_t size;
} pumice_attachment;

PUMICE_API const char* pumice_version(void);
/// The message of this thread's last failed call, valid until its next one.
PUMICE_API const char* pumice_last_error(void);

/// Options: device, emulate, target, cache_dir, validate. `log` may be NULL.
PUMICE_API pumice_status pumice_device_open(const char* const* options, pumice_log_callback log, void* user,
                                            pumice_device** device);
/// Another handle of the same open device. Each is freed by itself.
PUMICE_API pumice_status pumice_device_share(const pumice_device* device, pumice_device** shared);
PUMICE_API const char* pumice_device_name(const pumice_device* device);
/// Checks and times the kernels, and saves choices that serve the models loaded afterwards. Options: seconds. `passed`
/// becomes 0 if a variant is faulty. `report` is for a bug tracker, and valid until this thread calibrates again.
PUMICE_API pumice_status pumice_device_calibrate(pumice_device* device, const char* const* options, int32_t* passed,
                                                 const char** report);
PUMICE_API void pumice_device_free(pumice_device* device);

/// Options: precision, weights, method, seed, memory_limit (bytes), timeout_ms; and any number of keep_fp32 and
/// data_file.
PUMICE_API pumice_status pumice_model_load(const pumice_device* device, const char* path, const char* const* options,
                                           pumice_model** model);
/// The bytes must stay unchanged until the model, its methods and their bindings are freed.
PUMICE_API pumice_status pumice_model_load_memory(const pumice_device* device, const void* bytes, size_t size,
                                                  const char* const* options, pumice_model** model);
/// Maps a part of an open file, as Android gives an uncompressed asset. The descriptor may be closed afterwards.
PUMICE_API pumice_status pumice_model_load_descriptor(const pumice_device* device, int descriptor, uint64_t offset,
                                                      uint64_t size, const char* const* options, pumice_model** model);
/// Writes a packed file, with these attachments beside those that the model has. Options: any number of method, to keep
/// just those.
PUMICE_API pumice_status pumice_model_save(const pumice_model* model, const char* path, const char* const* options,
                                           const pumice_attachment* attachments, size_t attachment_count);
/// The bytes are followed by a zero, and valid while the model is.
PUMICE_API pumice_status pumice_model_attachment(pumice_model* model, const char* name, const char** bytes,
                                                 size_t* size);
/// The name of an attachment, valid while the model is; NULL from the position after the last.
PUMICE_API pumice_status pumice_model_attachment_name(pumice_model* model, size_t position, const char** name);
/// Compiles another method of the same file, with the same options and device. The two share their weights, and the
/// mutable buffers that a .pte file planned with `share_mutable_buffers`.
PUMICE_API pumice_status pumice_model_method(const pumice_model* model, const char* name, pumice_model** method);
PUMICE_API size_t pumice_model_input_count(const pumice_model* model);
PUMICE_API size_t pumice_model_output_count(const pumice_model* model);
PUMICE_API pumice_status pumice_model_input(const pumice_model* model, size_t position, pumice_spec* spec);
PUMICE_API pumice_status pumice_model_output(const pumice_model* model, size_t position, pumice_spec* spec);
/// Where the input of that name goes among the inputs of a run.
PUMICE_API pumice_status pumice_model_input_position(const pumice_model* model, const char* name, size_t* position);
/// Takes tensors that the host can read, and fills `outputs` with new ones, which the caller frees.
PUMICE_API pumice_status pumice_model_run(pumice_model* model, pumice_tensor* const* inputs, size_t input_count,
                                          pumice_tensor** outputs, size_t output_count);
/// Sets mutable buffers back to their first values, those that it shares with other methods too, and restarts the
/// random numbers.
PUMICE_API pumice_status pumice_model_reset(pumice_model* model);
/// Builds the kernels for the first `count` inputs having these shapes, so that no run waits for the driver's compiler.
/// The sizes of the other inputs, and of one whose shape is NULL, are prepared over their exported ranges.
PUMICE_API pumice_status pumice_model_prepare(pumice_model* model, const int64_t* const* shapes, const size_t* ranks,
                                              size_t count);
PUMICE_API void pumice_model_free(pumice_model* model);

/// Wraps dense, row-major elements without copying. They must stay valid while the tensor is used.
PUMICE_API pumice_status pumice_tensor_borrow(pumice_dtype dtype, const int64_t* shape, size_t rank, const void* data,
                                              pumice_tensor** tensor);
/// Allocates zeros on a device.
PUMICE_API pumice_status pumice_tensor_allocate(const pumice_device* device, pumice_dtype dtype, const int64_t* shape,
                                                size_t rank, pumice_residence residence, pumice_tensor** tensor);
PUMICE_API pumice_dtype pumice_tensor_dtype(const pumice_tensor* tensor);
PUMICE_API size_t pumice_tensor_rank(const pumice_tensor* tensor);
PUMICE_API const int64_t* pumice_tensor_shape(const pumice_tensor* tensor);
PUMICE_API size_t pumice_tensor_byte_count(const pumice_tensor* tensor);
/// NULL for `PUMICE_ON_DEVICE`.
PUMICE_API void* pumice_tensor_data(pumice_tensor* tensor);
/// These copy into a tensor on a device, and out of one into a new tensor, which the caller frees. They do so after all
/// runs that have been started on the device, and wait for that.
PUMICE_API pumice_status pumice_tensor_upload(pumice_tensor* tensor, const pumice_tensor* elements);
PUMICE_API pumice_status pumice_tensor_download(const pumice_tensor* tensor, pumice_tensor** elements);
PUMICE_API void pumice_tensor_free(pumice_tensor* tensor);

/// Records a run on tensors of the model's device, and fills `outputs` with new ones there, which the caller frees.
/// Runs on one device happen in the order of their starts, so `outputs` may be bound to another model as its inputs.
/// An output whose size depends on data gets the largest shape that it can have.
PUMICE_API pumice_status pumice_model_bind(pumice_model* model, pumice_tensor* const* inputs, size_t input_count,
                                           pumice_residence residence, pumice_tensor** outputs, size_t output_count,
                                           pumice_binding** binding);
/// Hands a run to the device and returns. Leave the tensors' elements alone until `pumice_binding_wait` has returned.
PUMICE_API pumice_status pumice_binding_start(pumice_binding* binding);
/// Non-zero if `pumice_binding_wait` would return at once.
PUMICE_API int32_t pumice_binding_is_done(const pumice_binding* binding);
PUMICE_API pumice_status pumice_binding_wait(pumice_binding* binding);
/// Fills `shape`, which has the output's rank, with its sizes in the last run that was waited for. Where a size depends
/// on data they may be smaller than the tensor's. The elements then lie at its front, dense and row-major.
PUMICE_API pumice_status pumice_binding_output_shape(const pumice_binding* binding, size_t position, int64_t* shape);
PUMICE_API void pumice_binding_free(pumice_binding* binding);

/// For a packed language model, whose state is its cache: leave the model alone while a generator uses it.
PUMICE_API pumice_status pumice_generator_create(const pumice_model* model, pumice_generator** generator);
/// Gives each new token but a stop token to `on_token`, on this thread. The prompt is the whole conversation; the part
/// that is already in the cache is not computed again. Options: max_new_tokens, temperature, top_k, top_p,
/// repetition_penalty, seed.
PUMICE_API pumice_status pumice_generator_generate(pumice_generator* generator, const int64_t* prompt, size_t count,
                                                   const char* const* options, pumice_token_callback on_token,
                                                   void* user, pumice_finish_reason* reason);
/// Ends the answer under way, from any thread.
PUMICE_API void pumice_generator_stop(pumice_generator* generator);
/// Empties the cache.
PUMICE_API pumice_status pumice_generator_reset(pumice_generator* generator);
/// The most tokens that a prompt and its answer may have together.
PUMICE_API int64_t pumice_generator_context_length(const pumice_generator* generator);
PUMICE_API void pumice_generator_free(pumice_generator* generator);

#ifdef __cplusplus
}
#endif
