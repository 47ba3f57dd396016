// What we need of the operating system, apart from mapping files.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace pumice {

/// The system's Vulkan loader, which stays loaded while the pointer lives; null if there is none.
std::shared_ptr<void> open_vulkan_library();
void* find_symbol(void* library, const char* name);

/// Our folder within the user's cache folder; empty if the user has none.
std::string default_cache_dir();

/// Nothing if the file cannot be read.
std::optional<std::string> read_file(const std::string& path);
/// Writes `parts` to a new file and renames that to `path`, so that readers see all of it or none. Makes missing
/// folders. Throws `ErrorKind::invalid_file`.
void write_file_atomically(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

}  // namespace pumice
