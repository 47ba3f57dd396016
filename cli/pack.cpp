#include <filesystem>
#include <fstream>
#include <sstream>

#include "session.h"

namespace pumice::cli {
namespace {

/// From `NAME=FILE`, or from a file that keeps its own name.
std::pair<std::string, std::string> read_attachment(const std::string& word) {
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(word, ignored) ? std::string::npos : word.find('=');
  const std::filesystem::path path = word.substr(equals + 1);
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path, ignored)) refuse("cannot read the attachment {}", path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return {equals == std::string::npos ? path.filename().string() : word.substr(0, equals), std::move(contents).str()};
}

}  // namespace

Status pack(const Arguments& arguments) {
  std::error_code ignored;
  if (std::filesystem::equivalent(arguments.model, arguments.output, ignored))
    refuse("--output is the model itself, which would be lost; name another file");
  SaveOptions options{.methods = arguments.methods};
  for (const std::string& word : arguments.attachments) {
    const auto [place, is_new] = options.attachments.insert(read_attachment(word));
    if (!is_new) refuse("two attachments are named '{}'", place->first);
  }
  load_without_device(arguments).save(arguments.output, options);
  const uintmax_t size = std::filesystem::file_size(arguments.output);
  if (arguments.json) {
    fmt::print("{{\"bytes\": {}}}\n", size);
  } else {
    fmt::print("wrote {}: {:.1f} MB\n", arguments.output, static_cast<double>(size) / 1e6);
  }
  return done;
}

}  // namespace pumice::cli
