#include "engine/generation/decoder.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "engine/engine.h"

namespace pumice::engine {
namespace {

constexpr std::string_view settings_name = "generation.txt";
/// Longer runs are hardly faster for each token, but take more memory and cannot be stopped.
constexpr int64_t longest_chunk = 512;

void read_setting(std::string_view line, Decoder& decoder) {
  const std::string_view name = line.substr(0, line.find('='));
  const std::string_view value = line.substr(std::min(name.size() + 1, line.size()));
  int32_t number = -1;
  const bool is_number =
      std::from_chars(value.data(), value.data() + value.size(), number).ptr == value.data() + value.size() &&
      number >= 0;
  if (is_number && name == "context_length") {
    decoder.context_length = number;
  } else if (is_number && name == "stop_token") {
    decoder.stop_tokens.push_back(number);
  } else if (is_number && name == "recurrent") {
    decoder.is_recurrent = number != 0;
  } else {
    fail(ErrorKind::invalid_file,
         "{} has the line '{}'; each is context_length, stop_token or recurrent, then '=' and a whole number",
         settings_name, line.substr(0, 60));
  }
}

Decoder read_settings(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  Decoder decoder;
  while (!text.empty()) {
    std::string line(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::erase_if(line, [](char letter) { return letter == ' ' || letter == '\t'; });
    if (!line.empty()) read_setting(line, decoder);
  }
  if (decoder.context_length == 0) fail(ErrorKind::invalid_file, "{} gives no context_length", settings_name);
  return decoder;
}

bool is_row(const TensorSpec& spec, size_t rank) {
  return spec.dtype == DType::i64 && spec.shape.size() == rank &&
         std::ranges::all_of(spec.shape, [](int64_t size) { return size == 1 || size == -1; });
}

}  // namespace

Decoder describe_decoder(const std::shared_ptr<Engine>& engine) {
  const Model model = Engine::as_model(engine);
  if (std::ranges::count(model.attachment_names(), settings_name) == 0) {
    fail(ErrorKind::invalid_argument,
         "it is no language model, since it lacks the attachment {}; pumice.LanguageModel saves such files",
         settings_name);
  }
  Decoder decoder = read_settings(model.attachment(settings_name));
  const std::vector<TensorSpec>&inputs = model.inputs(), &outputs = model.outputs();
  if (inputs.size() != 2 || !is_row(inputs[0], 2) || !is_row(inputs[1], 1))
    fail(ErrorKind::invalid_argument, "a language model takes int64 tokens [1, length] and their positions [length]");
  if (outputs.size() != 1 || !is_float(outputs[0].dtype) || outputs[0].dtype == DType::f64 ||
      outputs[0].shape.empty() || outputs[0].shape.back() < 1 || outputs[0].shape.back() > INT32_MAX ||
      std::any_of(outputs[0].shape.begin(), outputs[0].shape.end() - 1,
                  [](int64_t size) { return size == 0 || size > 1; }))
    fail(ErrorKind::invalid_argument, "a language model gives float logits [..., vocabulary], and nothing else");
  decoder.logits_shape = outputs[0].shape;
  std::ranges::replace(decoder.logits_shape, -1, 1);
  const Graph& graph = engine->graph();
  decoder.chunk_length = std::clamp<int64_t>(graph[graph.inputs[0].node].shape[1].range().high, 1, longest_chunk);
  return decoder;
}

}  // namespace pumice::engine
