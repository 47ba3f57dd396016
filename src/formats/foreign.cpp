#include "formats/foreign.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"

namespace pumice::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view export_the_original = "export the PyTorch model that it was converted from with ";
constexpr std::string_view load_the_weights = "load it into its model in PyTorch, and export that with ";

[[noreturn]] void refuse_as(std::string_view kind, std::string_view remedy) {
  fail(ErrorKind::invalid_file, "it is {}; {}{}", kind, remedy, remedy.ends_with("with ") ? how_to_export : "");
}

std::string_view start_of(std::span<const std::byte> file) {
  return {reinterpret_cast<const char*>(file.data()), std::min<size_t>(file.size(), 512)};
}

/// In lower case, without a byte order mark or leading white space.
std::string as_text(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  std::string text(start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size())));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

struct Magic {
  size_t offset;
  std::string_view bytes, kind, remedy;
};

constexpr std::string_view unpack = "unpack it, and load the .pt2, .pte or .onnx file inside";
constexpr std::array magics{
    Magic{0, "GGUF", "a GGUF file, which holds weights for llama.cpp and no graph", export_the_original},
    Magic{0, "lmgg", "a GGML file, which holds weights and no graph", export_the_original},
    Magic{4, "TFL3", "a TensorFlow Lite (TFLite, LiteRT) model", export_the_original},
    Magic{4, "ORTM", "a model in ONNX Runtime's own format", "load the .onnx file that it was converted from"},
    Magic{4, "FT01", "a .ptd file, which holds the weights of a .pte file",
          "load that, and give this as its data file"},
    // The length of a JSON header, which is below 4 GiB, and the header's first character.
    Magic{4, "\0\0\0\0{"sv, "a safetensors file, which holds weights and no graph", load_the_weights},
    Magic{0, "\x89HDF", "an HDF5 file, as Keras writes", "port the model to PyTorch, and export it with "},
    Magic{0, "\x93NUMPY", "a NumPy array, not a model", "give the model first, and arrays as its inputs"},
    Magic{0, "\x1f\x8b", "compressed with gzip", unpack},
    Magic{0, "BZh", "compressed with bzip2", unpack},
    Magic{0, "\xfd\x37zXZ", "compressed with xz", unpack},
    Magic{0, "\x28\xb5\x2f\xfd", "compressed with Zstandard", unpack},
    Magic{0, "7z\xbc\xaf", "a 7z archive", unpack},
    Magic{257, "ustar", "a tar archive", unpack},
};

const Magic* find_magic(std::string_view start) {
  const auto found = std::ranges::find_if(magics, [&](const Magic& magic) {
    return start.substr(std::min(magic.offset, start.size())).starts_with(magic.bytes);
  });
  return found != magics.end() ? &*found : nullptr;
}

/// The opcode PROTO, and a protocol from 2 to 5.
bool is_pickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

}  // namespace

void refuse_left_out(std::string_view what, std::string_view option) {
  fail(ErrorKind::unsupported, "this build of Pumice does not read {}; build it with -D{}=ON", what, option);
}

/// A ModelProto starts with its field 1, a small `ir_version`, and then the tag of one of the fields 2 to 8.
bool is_onnx(std::span<const std::byte> file) {
  constexpr std::string_view tags = "\x12\x1a\x22\x28\x32\x3a\x42";
  const std::string_view start = start_of(file);
  if (start.size() < 4 || find_magic(start) != nullptr) return false;
  return start[0] == 8 && start[1] > 0 && start[1] < 32 && tags.find(start[2]) != tags.npos;
}

void require_downloaded(std::span<const std::byte> file) {
  const std::string text = as_text(start_of(file));
  if (text.starts_with("version https://git-lfs.")) {
    refuse_as("a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository, or download the file");
  }
  for (const std::string_view tag : {"<!doctype html", "<html", "<head", "<?xml"}) {
    if (!text.starts_with(tag)) continue;
    refuse_as("an HTML or XML page, not the file itself", "if it was downloaded, fetch it again by its direct link");
  }
}

void refuse_foreign_file(std::span<const std::byte> file) {
  if (file.empty()) refuse_as("empty, not a .pt2 archive", "make one with ");
  require_downloaded(file);
  const std::string_view start = start_of(file);
  if (const Magic* magic = find_magic(start)) refuse_as(magic->kind, magic->remedy);
  if (is_pickle(start)) refuse_as("a pickle, such as an old checkpoint from torch.save", load_the_weights);
  refuse_as(as_text(start).starts_with('{') ? "JSON text, not a .pt2 archive, a .pte file or an ONNX model"
                                            : "not a .pt2 archive, a .pte file or an ONNX model",
            "make one with ");
}

void refuse_foreign_archive(const std::map<std::string, ZipEntry>& entries) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(entries, [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  if (has("/constants.pkl") || has("/bytecode.pkl")) {
    refuse_as("a TorchScript module, from torch.jit.save", "export the module that was scripted or traced with ");
  }
  if (has("/data.pkl")) refuse_as("a checkpoint from torch.save, not an exported program", load_the_weights);
  if (has(".pt2") || has(".pte") || has(".onnx")) refuse_as("a zip archive with a model in it", unpack);
  if (has(".weights.h5")) refuse_as("a Keras model", "port it to PyTorch, and export it with ");
  if (has(".npy")) refuse_as("a NumPy archive, which holds arrays and no graph", load_the_weights);
  refuse_as("a zip archive, not an exported program", "make one with ");
}

}  // namespace pumice::formats
