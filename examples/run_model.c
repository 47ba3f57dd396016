// Runs a model with one float32 input of fixed shape on a file of raw elements, which it reads straight into the
// device's memory. Prints the position and value of the first output's largest element.
#include <stdio.h>
#include <stdlib.h>

#include "pumice/c_api.h"

static void stop(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(pumice_status status) {
  if (status != PUMICE_OK) stop(pumice_last_error());
}

int main(int count, char** words) {
  if (count < 3) stop("usage: run_model_c MODEL INPUT.raw [precision=fp16]...");
  pumice_device* device;
  pumice_model* model;
  check(pumice_device_open(NULL, NULL, NULL, &device));
  check(pumice_model_load(device, words[1], (const char* const*)words + 3, &model));

  pumice_spec spec;
  pumice_tensor *input, *output;
  pumice_binding* binding;
  check(pumice_model_input(model, 0, &spec));
  check(pumice_tensor_allocate(device, PUMICE_FLOAT32, spec.shape, spec.rank, PUMICE_MAPPED, &input));
  check(pumice_model_bind(model, &input, 1, PUMICE_MAPPED, &output, 1, &binding));
  if (pumice_tensor_dtype(output) != PUMICE_FLOAT32) stop("the output is not float32");

  FILE* file = fopen(words[2], "rb");
  if (!file || fread(pumice_tensor_data(input), pumice_tensor_byte_count(input), 1, file) != 1) {
    stop("the input file is missing or too short");
  }
  fclose(file);
  check(pumice_binding_start(binding));
  check(pumice_binding_wait(binding));

  const float* scores = pumice_tensor_data(output);
  size_t best = 0;
  for (size_t i = 1; i < pumice_tensor_byte_count(output) / sizeof(float); ++i)
    best = scores[i] > scores[best] ? i : best;
  printf("%zu %.6g\n", best, scores[best]);

  pumice_binding_free(binding);
  pumice_tensor_free(output);
  pumice_tensor_free(input);
  pumice_model_free(model);
  pumice_device_free(device);
  return 0;
}
