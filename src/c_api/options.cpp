#include "c_api/options.h"

#include <algorithm>
#include <charconv>
#include <locale>
#include <sstream>

#include "base/error.h"

namespace pumice::c_api {
namespace {

struct Option {
  std::string name, value;

  template <class Number = int64_t>
  Number number() const {
    Number number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || end != value.data() + value.size() || value.starts_with('-')) refuse("a whole number");
    return number;
  }

  /// With a point, whatever the program's locale.
  double real() const {
    std::istringstream text(value);
    text.imbue(std::locale::classic());
    double number = 0;
    if (!(text >> number) || !text.eof()) refuse("a number");
    return number;
  }

  /// The value's position among `choices`.
  size_t choice(std::initializer_list<std::string_view> choices) const {
    const auto* found = std::find(choices.begin(), choices.end(), value);
    if (found != choices.end()) return found - choices.begin();
    std::string all;
    for (const std::string_view item : choices) all.append(all.empty() ? "" : " or ").append(item);
    refuse(all);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(ErrorKind::invalid_argument, "the option {} takes {}, not '{}'", name, expected, value);
  }
};

using Setters = std::initializer_list<std::pair<std::string_view, std::function<void(const Option&)>>>;

void parse(const char* const* words, const char* subject, Setters setters) {
  for (; words != nullptr && *words != nullptr; ++words) {
    const std::string word = *words;
    const size_t equals = word.find('=');
    const auto* setter = std::find_if(setters.begin(), setters.end(),
                                      [&](const auto& item) { return item.first == word.substr(0, equals); });
    if (equals == std::string::npos || setter == setters.end()) {
      std::string names;
      for (const auto& item : setters) names.append(names.empty() ? "" : ", ").append(item.first);
      fail(ErrorKind::invalid_argument, "'{}' is no option of a {}; give name=value, with one of: {}", word, subject,
           names);
    }
    setter->second({word.substr(0, equals), word.substr(equals + 1)});
  }
}

}  // namespace

DeviceOptions parse_device_options(const char* const* words) {
  DeviceOptions options;
  parse(words, "device",
        {{"device", [&](const Option& given) { options.device = given.value; }},
         {"emulate", [&](const Option& given) { options.emulate = given.value; }},
         {"target", [&](const Option& given) { options.target = given.value; }},
         {"cache_dir", [&](const Option& given) { options.cache_dir = given.value; }},
         {"validate", [&](const Option& given) {
            options.validate = given.choice({"false", "true"}) == 1;
          }}});
  return options;
}

CalibrationOptions parse_calibration_options(const char* const* words) {
  CalibrationOptions options;
  parse(words, "calibration",
        {{"seconds", [&](const Option& given) { options.seconds = static_cast<double>(given.number()); }}});
  return options;
}

ModelOptions parse_model_options(const char* const* words) {
  ModelOptions options;
  parse(words, "model",
        {{"precision",
          [&](const Option& given) {
            options.precision = Precision(given.choice({"fp32", "fp16"}));
          }},
         {"weights",
          [&](const Option& given) {
            options.weights = Weights(given.choice({"original", "int8", "int4"}));
          }},
         {"keep_fp32", [&](const Option& given) { options.keep_fp32.push_back(given.value); }},
         {"method", [&](const Option& given) { options.method = given.value; }},
         {"data_file", [&](const Option& given) { options.data_files.push_back(given.value); }},
         {"seed", [&](const Option& given) { options.seed = given.number<uint64_t>(); }},
         {"memory_limit", [&](const Option& given) { options.memory_limit = given.number(); }},
         {"timeout_ms", [&](const Option& given) { options.timeout = std::chrono::milliseconds(given.number()); }}});
  return options;
}

SaveOptions parse_save_options(const char* const* words) {
  SaveOptions options;
  parse(words, "packed file", {{"method", [&](const Option& given) { options.methods.push_back(given.value); }}});
  return options;
}

GenerationOptions parse_generation_options(const char* const* words) {
  GenerationOptions options;
  parse(words, "generator",
        {{"max_new_tokens", [&](const Option& given) { options.max_new_tokens = given.number(); }},
         {"temperature", [&](const Option& given) { options.temperature = given.real(); }},
         {"top_k", [&](const Option& given) { options.top_k = given.number(); }},
         {"top_p", [&](const Option& given) { options.top_p = given.real(); }},
         {"repetition_penalty", [&](const Option& given) { options.repetition_penalty = given.real(); }},
         {"seed", [&](const Option& given) { options.seed = given.number<uint64_t>(); }}});
  return options;
}

}  // namespace pumice::c_api
