#include "session.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "pumice/npy.h"

namespace pumice::cli {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

template <class T>
std::optional<T> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// Before its release 20, libc++ has no `from_chars` for floats. The program never leaves the C locale.
template <>
std::optional<double> parse_number(std::string_view text) {
  // `strtod` would take white space and hexadecimal too.
  if (text.empty() || text.find_first_of(" \t\n\v\f\rxX") != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  char* end = nullptr;
  errno = 0;
  const double value = std::strtod(terminated.c_str(), &end);
  const bool is_out_of_range = errno == ERANGE && (value == 0 || std::isinf(value));
  return *end == '\0' && !is_out_of_range ? std::optional(value) : std::nullopt;
}

uint64_t parse_size(const std::string& given) {
  std::string text = lower_case(given);
  std::erase(text, ' ');
  if (text.ends_with('b')) text.resize(text.size() - (text.ends_with("ib") ? 2 : 1));
  const size_t unit = text.empty() ? std::string::npos : std::string_view("kmgt").find(text.back());
  if (unit != std::string::npos) text.pop_back();
  const double bytes = std::ldexp(parse_number<double>(text).value_or(0), 10 * static_cast<int>(unit + 1));
  if (!(bytes >= 1 && bytes < 0x1p62)) refuse("--memory-limit takes a size such as 512M or 1.5G, not '{}'", given);
  return static_cast<uint64_t>(bytes);
}

std::vector<int64_t> parse_sizes(const std::string& given) {
  std::string text = lower_case(given);
  std::erase_if(text, [](char letter) { return std::strchr("[]() ", letter) != nullptr; });
  std::vector<int64_t> sizes;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("x,", start), text.size());
    const std::optional<int64_t> size = parse_number<int64_t>(std::string_view(text).substr(start, end - start));
    if (!size || *size < 0) refuse("--shape takes sizes such as 1x3x224x224, not '{}'", given);
    sizes.push_back(*size);
    start = end + 1;
  }
  return sizes;
}

template <class T>
Tensor scalar(DType dtype, T value) {
  Tensor tensor(dtype, {});
  tensor.elements<T>()[0] = value;
  return tensor;
}

/// A number typed in place of a file. The model itself converts Python scalars; a 0-d tensor must have its dtype.
std::optional<Tensor> parse_scalar(const std::string& word, const TensorSpec& spec) {
  const std::string text = lower_case(word);
  const bool is_truth = text == "true" || text == "false";
  const std::optional<int64_t> integer = is_truth ? int64_t{text == "true" ? 1 : 0} : parse_number<int64_t>(text);
  const std::optional<double> real = integer ? static_cast<double>(*integer) : parse_number<double>(text);
  if (!real) return std::nullopt;
  if (!spec.shape.empty() || spec.dtype == DType::f16 || is_complex(spec.dtype)) {
    refuse("the input '{}' is a {}{} tensor, so it needs a file in place of '{}'", spec.name, name_of(spec.dtype),
           spec.shape_text, word);
  }
  if (spec.dtype == DType::f64) return scalar(DType::f64, *real);
  if (is_float(spec.dtype)) return scalar(DType::f32, static_cast<float>(*real));
  const int bits = spec.dtype == DType::boolean ? 1 : 8 * static_cast<int>(size_of(spec.dtype));
  const bool is_signed = name_of(spec.dtype).starts_with("int");
  const int64_t beyond = integer ? *integer >> (is_signed ? bits - 1 : bits) : 1;
  if (beyond != 0 && !(is_signed && beyond == -1)) {
    refuse("the input '{}' is {}, which cannot hold '{}'", spec.name, name_of(spec.dtype), word);
  }
  Tensor tensor(spec.dtype, {});
  std::memcpy(tensor.data(), &*integer, tensor.byte_count());
  return tensor;
}

Tensor read_raw(const std::string& path, const TensorSpec& spec,
                const std::optional<std::vector<int64_t>>& given_shape) {
  const std::vector<int64_t>& shape = given_shape ? *given_shape : spec.shape;
  if (std::find(shape.begin(), shape.end(), -1) != shape.end()) {
    refuse("{} is not a .npy file, and raw elements for the dynamic input '{}' need --shape", path, spec.name);
  }
  const size_t needed = Tensor::borrow(spec.dtype, shape, nullptr).byte_count();
  const uintmax_t held = std::filesystem::file_size(path);
  if (held != needed) {
    refuse("{} is not a .npy file, and its {} bytes are not the {} of raw {}{}; save the input with numpy.save", path,
           held, needed, name_of(spec.dtype), describe_shape(shape));
  }
  Tensor tensor = Tensor::uninitialized(spec.dtype, shape);
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(tensor.data()), static_cast<std::streamsize>(needed))) {
    refuse("cannot read {}", path);
  }
  return tensor;
}

bool is_raw(const std::string& path) {
  std::array<char, 6> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  const std::string extension = lower_case(std::filesystem::path(path).extension().string());
  return std::string_view(start.data(), start.size()) != "\x93NUMPY" && extension != ".npy" && extension != ".npz";
}

Tensor read_input(const std::string& word, const TensorSpec& spec, const std::optional<std::vector<int64_t>>& shape) {
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(word, ignored);
  if (!is_file) {
    if (std::optional<Tensor> value = parse_scalar(word, spec)) return *value;
  }
  if (is_file && is_raw(word)) return read_raw(word, spec, shape);
  Tensor tensor = read_npy(word);
  if (shape && *shape != tensor.shape()) {
    refuse("{} has the shape {}, but --shape says {}", word, describe_shape(tensor.shape()), describe_shape(*shape));
  }
  return tensor;
}

ModelOptions model_options(const Arguments& arguments, bool lazy) {
  ModelOptions options{.keep_fp32 = arguments.keep_fp32, .method = arguments.method, .lazy = lazy};
  options.data_files = arguments.data_files;
  const std::optional<uint64_t> seed = parse_number<uint64_t>(arguments.seed);
  if (!seed) refuse("--seed is a whole number from 0 to 2^64 - 1, not '{}'", arguments.seed);
  options.seed = *seed;
  if (!arguments.precision.empty() && arguments.precision != "fp32" && arguments.precision != "fp16") {
    refuse("--precision is fp32 or fp16, not '{}'", arguments.precision);
  }
  if (arguments.precision == "fp16") options.precision = Precision::fp16;
  if (arguments.weights == "int8" || arguments.weights == "int4") {
    options.weights = arguments.weights == "int8" ? Weights::int8 : Weights::int4;
  } else if (!arguments.weights.empty()) {
    refuse("--weights is int8 or int4, not '{}'", arguments.weights);
  }
  if (!arguments.memory_limit.empty()) options.memory_limit = parse_size(arguments.memory_limit);
  if (!(arguments.timeout_seconds >= 0 && arguments.timeout_seconds < 1e9))
    refuse("--timeout takes a positive number of seconds");
  if (arguments.timeout_seconds > 0) {
    options.timeout = std::chrono::milliseconds(static_cast<int64_t>(std::ceil(arguments.timeout_seconds * 1e3)));
  }
  return options;
}

DeviceOptions device_options(const Arguments& arguments) {
  DeviceOptions options{.device = arguments.device,
                        .emulate = arguments.emulate,
                        .validate = arguments.validate,
                        .target = arguments.target};
  if (arguments.no_cache || !arguments.cache_dir.empty()) options.cache_dir = arguments.cache_dir;
  options.log = [verbose = arguments.verbose](LogLevel level, std::string_view message) {
    if (level == LogLevel::debug && !verbose) return;
    fmt::print(stderr, "pumice: {}{}\n", level >= LogLevel::warning ? "warning: " : "", message);
  };
  return options;
}

void announce(const Arguments& arguments, const DeviceInfo& device) {
  fmt::print(stderr, "pumice: device: {} ({}){}{}\n", device.name, device.driver,
             device.kind == DeviceKind::software ? ", a software driver that runs on the CPU" : "",
             arguments.emulate.empty() ? "" : ", emulating " + arguments.emulate);
}

void warn_of_fixed_precision(const Arguments& arguments, const Model& model) {
  if (arguments.precision == "fp32" && model.precision() == Precision::fp16)
    fmt::print(stderr, "pumice: warning: the file was written for fp16, so it does not run at fp32\n");
}

}  // namespace

Device open_device(const Arguments& arguments) {
  Device device(device_options(arguments));
  announce(arguments, device.info());
  return device;
}

Model load(const Arguments& arguments, bool lazy) {
  Model model = Model::load(arguments.model, model_options(arguments, lazy), device_options(arguments));
  announce(arguments, model.device());
  warn_of_fixed_precision(arguments, model);
  return model;
}

Model load_without_device(const Arguments& arguments) {
  Model model = Model::load(arguments.model, model_options(arguments, true), {.device = "reference", .cache_dir = ""});
  warn_of_fixed_precision(arguments, model);
  return model;
}

InputShapes parse_shapes(const Arguments& arguments, const Model& model) {
  const std::vector<TensorSpec>& specs = model.inputs();
  InputShapes shapes(specs.size());
  size_t position = 0;
  for (const std::string& word : arguments.shapes) {
    const size_t equals = word.rfind('=');
    if (equals != std::string::npos) position = model.input_position(word.substr(0, equals));
    if (position == specs.size()) refuse("--shape {} is one too many: the model has {} inputs", word, specs.size());
    shapes[position++] = parse_sizes(word.substr(equals + 1));
  }
  return shapes;
}

std::vector<Tensor> read_inputs(const Arguments& arguments, const Model& model) {
  const std::vector<TensorSpec>& specs = model.inputs();
  if (arguments.inputs.size() != specs.size()) {
    std::string expected;
    for (const TensorSpec& spec : specs)
      expected += fmt::format("\n  {}: {}{}", spec.name, name_of(spec.dtype), spec.shape_text);
    refuse("the model takes {} input{}, but got {}; give --input once for each{}", specs.size(),
           specs.size() == 1 ? "" : "s", arguments.inputs.size(), expected);
  }
  const InputShapes shapes = parse_shapes(arguments, model);
  std::vector<std::optional<std::string>> words(specs.size());
  size_t position = 0;
  for (std::string word : arguments.inputs) {
    const std::string name = word.substr(0, word.find('='));
    std::error_code ignored;
    if (name != word && !std::filesystem::exists(word, ignored)) {
      position = model.input_position(name);
      word.erase(0, name.size() + 1);
    }
    if (position == specs.size() || words[position])
      refuse("--input {} is for an input that already has one, or for none", word);
    words[position++] = word;
  }
  std::vector<Tensor> inputs;
  inputs.reserve(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) inputs.push_back(read_input(words[i].value(), specs[i], shapes[i]));
  return inputs;
}

std::vector<Tensor> read_or_sample_inputs(const Arguments& arguments, const Model& model) {
  return arguments.inputs.empty() ? model.sample_inputs(parse_shapes(arguments, model)) : read_inputs(arguments, model);
}

void write_outputs(const Arguments& arguments, const std::vector<Tensor>& outputs) {
  if (arguments.output.empty()) return;
  for (size_t i = 0; i < outputs.size(); ++i) write_npy(fmt::format("{}/{}.npy", arguments.output, i), outputs[i]);
}

std::string describe_shape(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

}  // namespace pumice::cli
