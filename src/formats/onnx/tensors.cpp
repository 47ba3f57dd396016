#include "formats/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/system.h"
#include "formats/foreign.h"

namespace pumice::formats::onnx {
namespace {

/// As the message has them, before they are held against the tensor's shape.
struct Contents {
  std::string_view bytes;
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<double> doubles;
  bool is_external = false;
  std::map<std::string_view, std::string_view> place;
};

void read_place(Message entry, Contents& contents) {
  std::string_view key, value;
  while (entry.next()) {
    if (entry.tag_and_type() == delimited(1))
      key = text_in(entry);
    else if (entry.tag_and_type() == delimited(2))
      value = text_in(entry);
    else
      entry.skip();
  }
  contents.place[key] = value;
}

Contents read_fields(Message message, StoredTensor& tensor) {
  Contents contents;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
      case delimited(1):
        append_integers(message, tensor.shape);
        break;
      case varint(2):
        tensor.type = element_type(message.get_int64());
        break;
      case fixed32(4):
        append_floats(message, contents.floats);
        break;
      case varint(5):
      case delimited(5):
      case varint(7):
      case delimited(7):
      case varint(11):
      case delimited(11):
        append_integers(message, contents.integers);
        break;
      case delimited(8):
        tensor.name = text_in(message);
        break;
      // Packed floats and doubles are laid out as raw data is.
      case delimited(4):
      case delimited(9):
      case delimited(10):
        contents.bytes = text_in(message);
        break;
      case fixed64(10):
        contents.doubles.push_back(message.get_double());
        break;
      case delimited(13):
        read_place(message.get_message(), contents);
        break;
      case varint(14):
        contents.is_external = message.get_int64() == 1;
        break;
      default:
        message.skip();
    }
  }
  return contents;
}

int64_t count_of(const StoredTensor& tensor) {
  constexpr double most_elements = 0x1p40;
  double reach = 1;
  int64_t count = 1;
  for (const int64_t size : tensor.shape) {
    reach *= static_cast<double>(std::max<int64_t>(size, 1));
    if (size < 0 || reach > most_elements || tensor.shape.size() > highest_rank)
      damaged(fmt::format("the tensor '{}' has impossible sizes", tensor.name));
    count *= size;
  }
  return count;
}

uint64_t number_in(std::string_view text) {
  uint64_t number = 0;
  if (!text.empty() && std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size())
    damaged("the offset of external data is no number");
  return number;
}

std::string_view file_name(std::string_view path) { return path.substr(path.find_last_of("/\\") + 1); }

}  // namespace

ElementType element_type(int64_t code) {
  using enum DType;
  static constexpr auto types = std::to_array<ElementType>(
      {{"no type"},     {"float", f32},   {"uint8", u8},      {"int8", i8},         {"uint16", u16},    {"int16", i16},
       {"int32", i32},  {"int64", i64},   {"string"},         {"bool", boolean},    {"float16", f16},   {"double", f64},
       {"uint32", u32}, {"uint64"},       {"complex64", c64}, {"complex128", c128}, {"bfloat16", bf16}, {"float8"},
       {"float8"},      {"float8"},       {"float8"},         {"uint4", u8, 4},     {"int4", i8, 4},    {"float4"},
       {"float8"},      {"uint2", u8, 2}, {"int2", i8, 2}});
  return code >= 0 && code < std::ssize(types) ? types[code] : ElementType{"a type that is newer than Pumice"};
}

std::shared_ptr<const MappedFile> TensorReader::external_file(std::string_view location) {
  std::shared_ptr<const MappedFile>& file = by_location_[location];
  for (const auto& given : data_files_) {
    if (!file && file_name(given->path()) == file_name(location)) file = given;
  }
  if (file) return file;
  if (!files[0]->is_on_disk())
    fail(ErrorKind::invalid_file, "it was loaded from memory, so give its weights '{}' as a data file", location);
  const std::optional<std::string> path = path_beside(files[0]->path(), std::string(location));
  if (!path) fail(ErrorKind::invalid_file, "its external data '{}' lies outside its folder, and is not read", location);
  if (!file_exists(*path))
    fail(ErrorKind::invalid_file, "its weights are in '{}', which is missing; put that file beside it", location);
  file = files.emplace_back(MappedFile::open(*path));
  return file;
}

StoredTensor TensorReader::read(Message message) {
  StoredTensor tensor{.type = element_type(0)};
  Contents contents = read_fields(message, tensor);
  if (!tensor.type.dtype) return tensor;
  const int bits = tensor.type.packed_bits;
  const DType dtype = bits != 0 ? DType::u8 : *tensor.type.dtype;
  const int64_t count = bits != 0 ? (count_of(tensor) * bits + 7) / 8 : count_of(tensor);
  const size_t size = count * size_of(dtype);

  std::shared_ptr<const void> owner = files[0];
  auto bytes = std::as_bytes(std::span(contents.bytes));
  if (contents.is_external) {
    const auto file = external_file(contents.place["location"]);
    const uint64_t offset = number_in(contents.place["offset"]);
    if (offset > file->bytes().size() || size > file->bytes().size() - offset) {
      require_downloaded(file->bytes());
      fail(ErrorKind::invalid_file, "its external data '{}' was cut short; download it again", file->path());
    }
    bytes = file->bytes().subspan(offset, size);
    owner = file;
  } else if (bytes.empty()) {
    const auto copy = std::make_shared<std::vector<std::byte>>();
    const auto append = [&](std::span<const std::byte> more) { copy->insert(copy->end(), more.begin(), more.end()); };
    // Each integer holds one element of a narrower type in its low bytes.
    for (const int64_t& integer : contents.integers)
      append(std::as_bytes(std::span(&integer, 1)).first(std::min(size_of(dtype), sizeof(integer))));
    append(std::as_bytes(std::span(contents.floats)));
    append(std::as_bytes(std::span(contents.doubles)));
    bytes = *copy;
    owner = copy;
  }
  if (bytes.size() != size)
    damaged(fmt::format("the tensor '{}' has {} bytes, not {}", tensor.name, bytes.size(), size));
  tensor.elements = Tensor::borrow(dtype, {count}, bytes.data(), owner);
  return tensor;
}

}  // namespace pumice::formats::onnx
