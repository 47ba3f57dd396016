// Every system call that the library makes on Windows.
#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <fcntl.h>
#include <io.h>
#include <share.h>
#include <sys/stat.h>
#include <windows.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/system.h"

namespace pumice {
namespace {

std::wstring wide(const std::string& path) {
  return std::filesystem::path(std::u8string(path.begin(), path.end())).wstring();
}

}  // namespace

struct MappedFile::Watch {
  std::shared_ptr<void> handle;   ///< While it is open, Windows refuses writers.
  std::array<DWORD, 3> identity;  ///< The volume, and the file's number there.
};

// Windows ends the other threads before it runs a library's exit handlers, and has no `fork`.
void call_at_exit(void (* /*handler*/)()) {}
bool call_first_at_exit(void (* /*handler*/)()) { return false; }
void call_at_fork(void (* /*before*/)(), void (* /*in_child*/)()) {}
void skip_earlier_exit_handlers() {}

std::shared_ptr<void> open_vulkan_library() {
  HMODULE library = LoadLibraryExW(L"vulkan-1.dll", nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return library != nullptr ? std::shared_ptr<void>(library, FreeLibrary) : nullptr;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string default_cache_dir() {
  const wchar_t* folder = _wgetenv(L"LOCALAPPDATA");
  if (folder == nullptr) return "";
  const std::u8string path = (std::filesystem::path(folder) / "pumice").u8string();
  return {path.begin(), path.end()};
}

std::FILE* open_file(const std::string& path, FileMode mode) {
  return _wfopen(wide(path).c_str(), mode == FileMode::read ? L"rb" : L"wb");
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const auto require = [&](bool succeeded) {
    if (succeeded) return;
    const std::string reason = std::system_category().message(static_cast<int>(GetLastError()));
    fail(ErrorKind::invalid_file, "cannot read '{}': {}", path, reason);
  };
  const auto own = [&](HANDLE handle) {
    require(handle != nullptr && handle != INVALID_HANDLE_VALUE);
    return std::shared_ptr<void>(handle, CloseHandle);
  };
  const auto file = own(CreateFileW(wide(path).c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                    OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr));
  BY_HANDLE_FILE_INFORMATION facts;
  require(GetFileInformationByHandle(file.get(), &facts) != 0);
  const uint64_t size = uint64_t{facts.nFileSizeHigh} << 32U | facts.nFileSizeLow;
  watch_ =
      std::make_shared<Watch>(Watch{file, {facts.dwVolumeSerialNumber, facts.nFileIndexHigh, facts.nFileIndexLow}});
  if (size == 0) return;
  const auto mapping = own(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  const void* address = MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0);
  require(address != nullptr);
  bytes_ = {static_cast<const std::byte*>(address), static_cast<size_t>(size)};
  owner_ = std::shared_ptr<const void>(address, UnmapViewOfFile);
}

std::shared_ptr<const std::byte> map_part(int /*descriptor*/, uint64_t /*offset*/, uint64_t /*size*/) {
  fail(ErrorKind::unsupported, "Windows has no descriptors to map; map the file yourself, and pass its bytes");
}

bool MappedFile::is_unchanged() const { return true; }
bool MappedFile::is_same_file(const MappedFile& other) const { return watch_->identity == other.watch_->identity; }
void MappedFile::close_if_deleted() const {}

LockedFile::LockedFile(std::string path) : path_(std::move(path)) {
  make_folder_for(path_);
  descriptor_ =
      _wsopen(wide(path_).c_str(), _O_RDWR | _O_CREAT | _O_BINARY | _O_NOINHERIT, _SH_DENYRW, _S_IREAD | _S_IWRITE);
}

LockedFile::~LockedFile() {
  if (descriptor_ >= 0) _close(descriptor_);
}

std::optional<char> LockedFile::read() const {
  char letter = 0;
  const bool has_letter =
      descriptor_ >= 0 && _lseek(descriptor_, 0, SEEK_SET) == 0 && _read(descriptor_, &letter, 1) == 1;
  return has_letter ? std::optional(letter) : std::nullopt;
}

void LockedFile::write(char letter) {
  if (descriptor_ >= 0 && (_lseek(descriptor_, 0, SEEK_SET) != 0 || _write(descriptor_, &letter, 1) != 1)) remove();
}

void LockedFile::remove() {
  if (descriptor_ < 0) return;
  // An open file cannot be deleted. Whoever opens it meanwhile finds it empty, and keeps it.
  _chsize(descriptor_, 0);
  _close(std::exchange(descriptor_, -1));
  _wremove(wide(path_).c_str());
}

}  // namespace pumice

#endif
