// The part of system.h that standard C++ can do.
#include "base/system.h"

#include <array>
#include <cerrno>
#include <filesystem>
#include <random>

#include "base/error.h"

namespace pumice {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::filesystem::path native(const std::string& path) { return std::u8string(path.begin(), path.end()); }

}  // namespace

bool file_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(native(path), ignored);
}

std::optional<std::string> path_beside(const std::string& file, const std::string& name) {
  namespace fs = std::filesystem;
  const auto is_inside = [](const fs::path& relative) {
    return !relative.empty() && !relative.has_root_path() && *relative.begin() != "..";
  };
  std::error_code error;
  const fs::path model = fs::absolute(native(file), error);
  if (error || name.find('\0') != std::string::npos || !is_inside(native(name).lexically_normal())) return std::nullopt;
  const fs::path target = fs::weakly_canonical(model.parent_path() / native(name), error);
  for (const fs::path& folder :
       {fs::canonical(model.parent_path(), error), fs::canonical(model, error).parent_path()}) {
    if (folder.empty() || !is_inside(target.lexically_relative(folder))) continue;
    const std::u8string text = target.u8string();
    return std::string(text.begin(), text.end());
  }
  return std::nullopt;
}

std::error_code make_folder_for(const std::string& path) {
  const std::filesystem::path folder = native(path).parent_path();
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  return error;
}

std::optional<std::string> read_file(const std::string& path) {
  const File file(open_file(path, FileMode::read));
  if (!file) return std::nullopt;
  std::string contents;
  std::array<char, 65536> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get()))
    contents.append(block.data(), count);
  if (std::ferror(file.get()) != 0) return std::nullopt;
  return contents;
}

void write_file_atomically(const std::string& path, const std::function<void(const WritePart&)>& produce) {
  const auto require = [&](const std::error_code& error) {
    if (error) fail(ErrorKind::invalid_file, "cannot write {}: {}", path, error.message());
  };
  const auto require_done = [&](bool is_done) { require({is_done ? 0 : errno, std::generic_category()}); };
  std::random_device random;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}.tmp", path, random(), random());
  std::error_code error;
  require(make_folder_for(path));
  try {
    File file(open_file(temporary, FileMode::create));
    require_done(file != nullptr);
    produce([&](std::span<const std::byte> part) {
      require_done(part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1);
    });
    require_done(std::fclose(file.release()) == 0);
    std::filesystem::rename(native(temporary), native(path), error);
    require(error);
  } catch (...) {
    std::filesystem::remove(native(temporary), error);
    throw;
  }
}

void write_file_atomically(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  write_file_atomically(path, [&](const WritePart& write) {
    for (const std::span<const std::byte> part : parts) write(part);
  });
}

}  // namespace pumice
