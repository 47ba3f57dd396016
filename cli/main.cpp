// The `pumice` command: its flags, and how errors become exit statuses.
#include <CLI/CLI.hpp>

#include "arguments.h"
#include "pumice/device.h"

namespace pumice::cli {
namespace {

constexpr const char* footer =
    "Examples:\n"
    "  pumice run model.pt2 --input image.npy --output results\n"
    "  pumice bench model.pt2 --precision fp16\n"
    "  pumice pack model.pt2 --precision fp16 --weights int4 --output model.pumice\n"
    "  pumice inspect model.pt2 --shape 8x3x224x224\n\n"
    "Exit status: 0 done, 1 a check failed, 2 a bad call, file or input, 3 the device cannot do it, 4 a fault in "
    "Pumice.";

void add_device_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--device", arguments.device, "See `pumice devices`; the default is the most capable GPU")
      ->type_name("INDEX|NAME|reference");
  std::string gpus;
  for (const std::string& name : list_targets()) gpus += " " + name;
  command
      .add_option("--emulate", arguments.emulate, "Run another GPU's plan, as far as this one's features allow:" + gpus)
      ->type_name("GPU");
  command.add_option("--cache-dir", arguments.cache_dir, "For pipelines and tuning; the default is ~/.cache/pumice")
      ->type_name("DIR");
  command.add_flag("--no-cache", arguments.no_cache, "Neither read nor write the cache folder")
      ->excludes("--cache-dir");
  command.add_flag("--validate", arguments.validate, "Turn on Vulkan's validation layer");
  command.add_flag("-v,--verbose", arguments.verbose, "Say where the time of loading goes");
}

/// With the options that decide what is read from the file.
CLI::App& add_file_command(CLI::App& app, const char* name, const char* description, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("model", arguments.model, "A .pt2 file from torch.export.save, or a .pte, .onnx or .pumice file")
      ->required()
      ->type_name("FILE");
  command
      .add_option("--precision", arguments.precision,
                  "fp16 stores halves, with the totals of sums in fp32; the default is fp32")
      ->type_name("fp32|fp16");
  command
      .add_option("--keep-fp32", arguments.keep_fp32, "A module to exempt from fp16 and --weights, as mlp or block.2")
      ->type_name("MODULE")
      ->allow_extra_args(false);
  command
      .add_option("--weights", arguments.weights, "Round the large weights to integers; `check` tells what that costs")
      ->type_name("int8|int4");
  command.add_option("--method", arguments.method, "Which of the file's methods to load; the default is the first")
      ->type_name("NAME");
  command.add_option("--data", arguments.data_files, "A .ptd file with the weights of a .pte file; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  return command;
}

CLI::App& add_model_command(CLI::App& app, const char* name, const char* description, Arguments& arguments) {
  CLI::App& command = add_file_command(app, name, description, arguments);
  const auto text = [&](const char* flag, std::string& value, const char* type, const char* help) {
    command.add_option(flag, value, help)->type_name(type);
  };
  command.add_option("--shape", arguments.shapes, "The shape of a dynamic input, as 1x3x224x224; once for each input")
      ->type_name("[NAME=]SIZES")
      ->allow_extra_args(false);
  text("--seed", arguments.seed, "NUMBER", "Decides the model's random numbers; the default is 0");
  text("--memory-limit", arguments.memory_limit, "SIZE", "The most device memory to use, as 512M or 2G");
  add_device_options(command, arguments);
  text("--target", arguments.target, "GPU",
       "With `inspect`: plan for one of the GPUs of --emulate, with no driver at all");
  command.add_flag("--tune", arguments.tune, "First time each kernel's variants, and save the fastest for later runs");
  command.add_option("--timeout", arguments.timeout_seconds, "The longest wait for the device")->type_name("SECONDS");
  return command;
}

void add_inputs(CLI::App& command, Arguments& arguments, bool are_optional) {
  std::string help = "A .npy file, a file of raw elements, or a number, true or false; once for each input, in order";
  if (are_optional) help += ". The default is seeded random data";
  command.add_option("-i,--input", arguments.inputs, help)->type_name("FILE|VALUE")->allow_extra_args(false);
}

int dispatch(int count, char** words) {
  Arguments arguments;
  Status status = done;
  CLI::App app("Runs PyTorch models on any Vulkan GPU.", "pumice");
  app.set_version_flag("--version", "pumice " + std::string(version()));
  app.require_subcommand(1);
  // On Windows, a path that starts with a slash would pass for an option.
  app.allow_windows_style_options(false);
  const auto finish = [&](CLI::App& command, Status (*action)(const Arguments&)) {
    command.add_flag("--json", arguments.json, "Print JSON");
    command.callback([&, action] { status = action(arguments); });
  };

  CLI::App& runs = add_model_command(app, "run", "Run a model once", arguments);
  add_inputs(runs, arguments, false);
  runs.add_option("-o,--output", arguments.output, "The folder for 0.npy, 1.npy, ...")->type_name("DIR");
  finish(runs, run);

  CLI::App& checks = add_model_command(
      app, "check", "Check the device against the CPU reference, and bit for bit against itself", arguments);
  add_inputs(checks, arguments, true);
  checks.add_option("--repeat", arguments.repeat, "Runs that must give the same bits; the default is 20")
      ->type_name("N");
  checks.add_flag("--fix", arguments.fix, "Replace faulty kernels by other variants, and remember that");
  checks.add_option("--save-case", arguments.save_case, "Write the first faulty kernel out, for a bug report")
      ->type_name("DIR");
  finish(checks, check);

  CLI::App& inspects =
      add_model_command(app, "inspect", "Describe a model's inputs, outputs, plan and memory", arguments);
  inspects.add_flag("--dispatches", arguments.dispatches, "List every dispatch");
  inspects.add_option("--dump", arguments.dump, "Write the graph after each pass, and each kernel's SPIR-V")
      ->type_name("DIR");
  finish(inspects, inspect);

  CLI::App& benches = add_model_command(app, "bench", "Time a model from host inputs to host outputs", arguments);
  add_inputs(benches, arguments, true);
  benches.add_option("--seconds", arguments.seconds, "How long to measure; the default is 1")->type_name("SECONDS");
  benches.add_option("--warmup", arguments.warmup_seconds, "How long to run first; the default is 1")
      ->type_name("SECONDS");
  benches.add_option("-o,--output", arguments.output, "A folder for the first run's outputs")->type_name("DIR");
  benches.add_flag("--zero-copy", arguments.zero_copy, "Also time runs on mapped tensors and on device tensors");
  finish(benches, bench);

  CLI::App& profiles = add_model_command(app, "profile", "Time each dispatch on the device", arguments);
  add_inputs(profiles, arguments, true);
  profiles.add_option("--repeat", arguments.repeat, "Runs to take the median of; the default is 20")->type_name("N");
  profiles.add_option("--trace", arguments.trace, "Write a trace that ui.perfetto.dev opens")->type_name("FILE");
  finish(profiles, profile);

  CLI::App& packs = add_file_command(
      app, "pack", "Write one small file for any device, with the weights folded, cast and rounded", arguments);
  packs.add_option("-o,--output", arguments.output, "The file to write, as model.pumice")
      ->required()
      ->type_name("FILE");
  packs.add_option("--attach", arguments.attachments, "A file to carry along, such as labels; may be repeated")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  packs.add_option("--keep-method", arguments.methods, "A method to keep; may be repeated. The default is all")
      ->type_name("NAME")
      ->allow_extra_args(false);
  finish(packs, pack);

  app.add_subcommand("chat", "Talk to a language model; this needs the Python package");
  if (count > 1 && std::string_view(words[1]) == "chat") chat(words + 1);

  CLI::App& calibrates = *app.add_subcommand(
      "calibrate", "Check and time the kernels on this device, and save choices for all later models");
  add_device_options(calibrates, arguments);
  calibrates.add_option("--seconds", arguments.calibration_seconds, "The time to take at most; the default is 50")
      ->type_name("SECONDS");
  finish(calibrates, calibrate);

  finish(*app.add_subcommand("devices", "List the Vulkan devices"), devices);
  app.footer(footer);

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? done : bad_call;
  }
  return status;
}

}  // namespace
}  // namespace pumice::cli

int main(int count, char** words) {
  return pumice::cli::exit_status("pumice", [&] { return pumice::cli::dispatch(count, words); });
}
