// A .npy file is a magic string, a version, the length of a Python dict literal that gives the type, order and shape,
// that literal, and the elements.
#include "pumice/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/system.h"

namespace pumice {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t version_bytes = 2;
constexpr size_t most_dimensions = 64;
/// By `DType`.
constexpr std::array<std::string_view, 14> type_codes{"b1", "u1", "i1", "i2", "i4", "i8", "f2",
                                                      "V2", "f4", "f8", "u2", "u4", "c8", "c16"};

struct Header {
  DType dtype = DType::f32;
  bool is_big_endian = false;
  bool is_fortran = false;
  std::vector<int64_t> shape;
};

class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& path) : text_(text), path_(path) {}

  Header parse() {
    Header header;
    unsigned seen = 0;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        read_type(header);
        seen |= 1U;
      } else if (key == "fortran_order") {
        header.is_fortran = accept("True");
        if (!header.is_fortran) expect("False");
        seen |= 2U;
      } else if (key == "shape") {
        header.shape = sizes();
        seen |= 4U;
      } else {
        refuse();
      }
      accept(",");
    }
    if (seen != 7U) refuse();
    return header;
  }

 private:
  [[noreturn]] void refuse() const { fail(ErrorKind::invalid_file, "{} has a damaged .npy header", path_); }

  bool accept(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string_view quoted() {
    const bool is_double = accept("\"");
    if (!is_double) expect("'");
    const size_t end = text_.find(is_double ? '"' : '\'');
    if (end == std::string_view::npos) refuse();
    const std::string_view contents = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return contents;
  }

  void read_type(Header& header) {
    std::string_view code = accept("[") ? "structured" : quoted();
    header.is_big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto* found = std::find(type_codes.begin(), type_codes.end(), code);
    if (found == type_codes.end()) {
      fail(ErrorKind::invalid_file,
           "{} holds elements of NumPy's type '{}'; convert them to bool, int64 or a narrower integer, a float or a "
           "complex type",
           path_, code);
    }
    header.dtype = static_cast<DType>(found - type_codes.begin());
  }

  std::vector<int64_t> sizes() {
    std::vector<int64_t> shape;
    expect("(");
    while (!accept(")")) {
      int64_t& size = shape.emplace_back();
      const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), size);
      if (error != std::errc() || size < 0 || shape.size() > most_dimensions) refuse();
      text_.remove_prefix(end - text_.data());
      accept("L");  // Python 2 wrote this after a long.
      accept(",");
    }
    return shape;
  }

  std::string_view text_;
  const std::string& path_;
};

/// Removes the header from the front of `file`.
Header take_header(std::string_view& file, const std::string& path) {
  if (file.starts_with("PK")) {
    fail(ErrorKind::invalid_file, "{} is a zip archive, such as a .npz; save each array with numpy.save", path);
  }
  if (!file.starts_with(magic)) fail(ErrorKind::invalid_file, "{} is not a .npy file; write it with numpy.save", path);
  const auto take = [&](size_t count) {
    if (file.size() < count) fail(ErrorKind::invalid_file, "{} ends within its header", path);
    return std::exchange(file, file.substr(count)).substr(0, count);
  };
  const int major = static_cast<uint8_t>(take(magic.size() + version_bytes)[magic.size()]);
  if (major < 1 || major > 3) fail(ErrorKind::invalid_file, "{} has the unknown .npy version {}", path, major);
  uint32_t length = 0;
  const std::string_view field = take(major == 1 ? 2 : 4);
  std::copy(field.begin(), field.end(), reinterpret_cast<char*>(&length));
  return HeaderParser(take(length), path).parse();
}

void require_size(const Header& header, size_t bytes, const std::string& path) {
  double needed = static_cast<double>(size_of(header.dtype));
  for (const int64_t size : header.shape) needed = size == 0 || needed == 0 ? 0 : needed * static_cast<double>(size);
  if (needed == static_cast<double>(bytes)) return;
  fail(ErrorKind::invalid_file, "{} holds {} bytes of elements, but its header promises {:.0f}; {}", path, bytes,
       needed, needed > static_cast<double>(bytes) ? "it was cut short" : "save one array in each file");
}

void copy_from_fortran_order(const std::byte* from, Tensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape();
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  std::vector<int64_t> strides(shape.size(), width);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  std::vector<int64_t> index(shape.size());
  int64_t offset = 0;
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    std::copy_n(from + i * width, width, tensor.data() + offset);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

Tensor widen_bfloat16(const Tensor& tensor) {
  Tensor wide = Tensor::uninitialized(DType::f32, tensor.shape());
  std::ranges::transform(tensor.elements<uint16_t>(), wide.elements<uint32_t>().begin(),
                         [](uint32_t bits) { return bits << 16U; });
  return wide;
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const MappedFile file(path);
  std::string_view rest(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  const Header header = take_header(rest, path);
  require_size(header, rest.size(), path);
  Tensor tensor = Tensor::uninitialized(header.dtype, header.shape);
  const auto* elements = reinterpret_cast<const std::byte*>(rest.data());
  if (header.is_fortran && !rest.empty()) {
    copy_from_fortran_order(elements, tensor);
  } else {
    std::copy_n(elements, rest.size(), tensor.data());
  }
  if (header.is_big_endian) {
    const size_t width = size_of(header.dtype) / (is_complex(header.dtype) ? 2 : 1);
    for (size_t at = 0; at < rest.size(); at += width) std::reverse(tensor.data() + at, tensor.data() + at + width);
  }
  return tensor;
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Tensor stored = tensor.dtype() == DType::bf16 ? widen_bfloat16(tensor) : tensor;
  std::string sizes;
  for (const int64_t size : stored.shape()) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  std::string text = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(stored.dtype()) == 1 ? '|' : '<',
      type_codes.at(static_cast<size_t>(stored.dtype())), sizes, stored.shape().size() == 1 ? "," : "");
  constexpr size_t alignment = 64;
  const size_t unpadded = magic.size() + version_bytes + sizeof(uint16_t) + text.size() + 1;
  text += std::string((alignment - unpadded % alignment) % alignment, ' ') + '\n';
  std::string header(magic);
  header += {1, 0, static_cast<char>(text.size() & 0xffU), static_cast<char>(text.size() >> 8U)};
  header += text;
  write_file_atomically(path, {std::as_bytes(std::span(header)), {stored.data(), stored.byte_count()}});
}

}  // namespace pumice
