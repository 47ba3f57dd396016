// `pumice-runner`: the flags, files and printed output of ExecuTorch's `executor_runner`.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "pumice/unstable/executorch.h"
#include "runner_print.h"
#include "session.h"

namespace pumice::cli {
namespace {

constexpr const char* usage = R"(Runs an ExecuTorch model on any Vulkan GPU, as executor_runner does.

usage: pumice-runner [--FLAG=VALUE | --FLAG VALUE]...

  --model_path      A .pte or .pt2 file; the default is model.pte
  --data_path       Its .ptd files, separated by commas
  --method_name     The default is the first method
  --inputs          Files of raw elements, separated by commas; the default is all ones
  --output_file     BASE, to write the raw elements of output i to BASE-i.bin
  --print_output    none, summary (the default) or all
  --num_executions  The default is 1
  --server_mode     Run once for each line of standard input, reading the inputs anew
  --device, --precision, --emulate, --memory_limit, --cache_dir, --seed   As for the pumice command
  --cpu_threads, --etdump_path                                            Accepted, and ignored
)";

using Flags = std::map<std::string, std::string>;
using Clock = std::chrono::steady_clock;

/// By the rules of gflags: one dash or two, and a switch takes its value only after "=".
Flags parse_flags(const std::vector<std::string>& words) {
  Flags flags{{"model_path", "model.pte"},
              {"print_output", "summary"},
              {"num_executions", "1"},
              {"precision", ""},
              {"seed", "0"}};
  for (const char* name : {"data_path", "method_name", "inputs", "output_file", "server_mode", "device", "emulate",
                           "memory_limit", "cache_dir", "cpu_threads", "etdump_path", "help", "version"})
    flags[name] = "";
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-')) refuse("'{}' is not a flag; name the model with --model_path", word);
    const size_t start = word.starts_with("--") ? 2 : 1;
    const size_t equals = word.find('=');
    std::string name = word.substr(start, equals - start);
    std::ranges::replace(name, '-', '_');
    if (name == "h") name = "help";
    if (!flags.contains(name)) refuse("there is no flag '{}'; see --help", word.substr(0, equals));
    if (equals != std::string::npos) {
      flags[name] = word.substr(equals + 1);
    } else if (name == "server_mode" || name == "help" || name == "version") {
      flags[name] = "true";
    } else if (++i < words.size()) {
      flags[name] = words[i];
    } else {
      refuse("{} needs a value", word);
    }
  }
  return flags;
}

bool is_on(const std::string& value) { return !value.empty() && std::strchr("tTyY1", value[0]) != nullptr; }

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size(); start += parts.back().size() + 1)
    parts.push_back(text.substr(start, text.find(',', start) - start));
  return parts;
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void fill_with(Tensor& tensor, double number) {
  const auto fill = [&]<class T>(T value) { std::ranges::fill(tensor.elements<T>(), value); };
  if (tensor.dtype() == DType::f64) return fill(number);
  if (tensor.dtype() == DType::f32) return fill(static_cast<float>(number));
  // Python's numbers have none of the remaining types but bool, so the rest are ones.
  if (is_float(tensor.dtype())) return fill(uint16_t(tensor.dtype() == DType::f16 ? 0x3C00 : 0x3F80));
  if (tensor.dtype() == DType::i64) return fill(int64_t{1});
  if (tensor.dtype() == DType::i32) return fill(int32_t{1});
  if (tensor.dtype() == DType::i16) return fill(int16_t{1});
  fill(static_cast<uint8_t>(number));
}

/// `largest` has the input's upper bounds. A shorter file shrinks its dynamic dimension, if it has only one.
Tensor read_raw(const std::string& path, const TensorSpec& spec, const Tensor& largest, const std::vector<int>& order) {
  std::error_code error;
  const uintmax_t held = std::filesystem::file_size(path, error);
  if (error) refuse("cannot read the input '{}': {}", path, error.message());
  std::vector<int64_t> shape = largest.shape();
  if (std::ranges::count(spec.shape, -1) == 1 && largest.byte_count() > 0) {
    int64_t& size = shape[std::ranges::find(spec.shape, -1) - spec.shape.begin()];
    size = static_cast<int64_t>(held / (largest.byte_count() / size));
  }
  Tensor tensor = Tensor::uninitialized(spec.dtype, shape);
  if (held != tensor.byte_count()) {
    refuse("'{}' has {} bytes, but the input {}{} takes {}", path, held, name_of(spec.dtype),
           describe_shape(largest.shape()), largest.byte_count());
  }
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(tensor.data()), static_cast<std::streamsize>(held)))
    refuse("cannot read the input '{}'", path);
  return unstable::from_order(tensor, shape, order);
}

class Runner {
 public:
  Runner(const Flags& flags, Model model) : flags_(flags), model_(std::move(model)) {
    const unstable::MethodSlots plain{"forward", std::vector<unstable::Slot>(model_.inputs().size()),
                                      std::vector<unstable::Slot>(model_.outputs().size())};
    slots_ = unstable::read_slots(flags.at("model_path"), flags.at("method_name")).value_or(plain);
    const std::string quoted = fmt::format("{:?}", slots_.name);  // Escapes what the file may have put there.
    fmt::print(stderr, "Using method {}\n", quoted.substr(1, quoted.size() - 2));
  }

  void read_inputs() {
    const std::vector<std::string> paths = split_at_commas(flags_.at("inputs"));
    if (!paths.empty() && paths.size() != slots_.inputs.size())
      refuse("the method takes {} inputs, but --inputs names {} files", slots_.inputs.size(), paths.size());
    inputs_ = model_.sample_inputs();
    for (size_t slot = 0, i = 0; slot < slots_.inputs.size(); ++slot) {
      if (slots_.inputs[slot].is_constant) continue;
      const TensorSpec& spec = model_.inputs()[i];
      if (!paths.empty()) {
        inputs_[i] = read_raw(paths[slot], spec, inputs_[i], slots_.inputs[slot].order);
      } else if (!spec.is_scalar || spec.dtype != DType::i64) {
        fill_with(inputs_[i], slots_.inputs[slot].number);
      }
      ++i;
    }
  }

  void execute() { outputs_ = model_.run(inputs_); }

  void report(const std::string& print_mode) const {
    for (size_t slot = 0, i = 0; slot < slots_.outputs.size(); ++slot) {
      const bool is_constant = slots_.outputs[slot].is_constant;
      const bool is_tensor = !is_constant && !model_.outputs()[i].is_scalar;
      const Tensor output = is_constant ? Tensor() : outputs_[i++];
      const Tensor stored = unstable::to_order(output, slots_.outputs[slot].order);
      if (is_tensor && !flags_.at("output_file").empty()) write(stored, slot);
      if (print_mode == "summary")
        fmt::print("OutputX {}: {}\n", slot, is_constant ? "None" : summary_of(stored, output.shape(), !is_tensor));
      if (print_mode == "all")
        fmt::print("{}", is_tensor ? listing_of(stored, slot) : fmt::format("Output[{}]: Not Tensor\n", slot));
    }
  }

 private:
  void write(const Tensor& output, size_t slot) const {
    const std::string path = fmt::format("{}-{}.bin", flags_.at("output_file"), slot);
    fmt::print(stderr, "Writing output to file: {}\n", path);
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(output.data()), static_cast<std::streamsize>(output.byte_count()));
    if (!file.flush()) refuse("cannot write '{}'", path);
  }

  const Flags& flags_;
  Model model_;
  unstable::MethodSlots slots_;
  std::vector<Tensor> inputs_, outputs_;
};

Model load_model(const Flags& flags) {
  Arguments arguments{.model = flags.at("model_path")};
  arguments.method = flags.at("method_name");
  arguments.data_files = split_at_commas(flags.at("data_path"));
  arguments.device = flags.at("device");
  arguments.precision = flags.at("precision");
  arguments.emulate = flags.at("emulate");
  arguments.memory_limit = flags.at("memory_limit");
  arguments.seed = flags.at("seed");
  arguments.cache_dir = flags.at("cache_dir");
  const Clock::time_point start = Clock::now();
  Model model = load(arguments, false);
  fmt::print(stderr, "Model file {} is loaded.\nModel loaded in {:f} ms.\n", arguments.model,
             milliseconds_since(start));
  return model;
}

Status run_model(const Flags& flags) {
  const std::string& mode = flags.at("print_output");
  if (mode != "none" && mode != "summary" && mode != "all")
    refuse("--print_output is none, summary or all, not '{}'", mode);
  const std::string& times = flags.at("num_executions");
  const bool is_number =
      !times.empty() && times.size() < 10 && times.find_first_not_of("0123456789") == std::string::npos;
  const int count = is_number ? std::stoi(times) : 0;
  if (count == 0) refuse("--num_executions takes a positive number, not '{}'", times);
  const bool serves = is_on(flags.at("server_mode"));
  if (serves && flags.at("output_file").empty()) refuse("--server_mode needs --output_file");
  if (!flags.at("etdump_path").empty())
    fmt::print(stderr, "pumice: warning: no ETDump is written; `pumice profile` times each dispatch\n");

  Runner runner(flags, load_model(flags));
  for (std::string line; serves && std::getline(std::cin, line);) {
    runner.read_inputs();
    runner.execute();
    runner.report("none");
    fmt::print(stderr, "SERVER MODE DONE\n");
  }
  if (serves) return done;
  runner.read_inputs();
  double total = 0;
  for (int i = 1; i <= count; ++i) {
    const Clock::time_point start = Clock::now();
    runner.execute();
    const double taken = milliseconds_since(start);
    total += taken;
    fmt::print(stderr, "Iteration {} of {}: {:f} ms\n", i, count, taken);
  }
  fmt::print(stderr, "Model executed successfully {} time(s) in {:f} ms.\n", count, total);
  runner.report(mode);
  return done;
}

Status dispatch(const Flags& flags) {
  if (is_on(flags.at("help"))) {
    fmt::print("{}", usage);
  } else if (is_on(flags.at("version"))) {
    fmt::print("pumice-runner {}\n", version());
  } else {
    return run_model(flags);
  }
  return done;
}

}  // namespace
}  // namespace pumice::cli

int main(int count, char** words) {
  namespace cli = pumice::cli;
  return cli::exit_status("pumice-runner", [&] { return cli::dispatch(cli::parse_flags({words + 1, words + count})); });
}
