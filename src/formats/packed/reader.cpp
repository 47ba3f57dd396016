#include <cstring>

#include "base/parallel.h"
#include "formats/methods.h"
#include "formats/packed/graphs.h"
#include "formats/packed/layout.h"

namespace pumice::formats::packed {
namespace {

using executorch::count_of;
using executorch::number_at;
using executorch::part_of;
using executorch::table_at;
using executorch::text_of;

std::span<const std::byte> find_index(std::span<const std::byte> file) {
  if (file.size() < sizeof(Header) + sizeof(Trailer)) damaged("its end is cut off");
  const uint64_t version = number_at<Header>(file, 0).version;
  if (version == 0) damaged("it has no version");
  if (version > newest_version) {
    fail(ErrorKind::unsupported, "it is a packed file of version {}, and this Pumice reads up to {}; update Pumice",
         version, newest_version);
  }
  const auto trailer = number_at<Trailer>(file, file.size() - sizeof(Trailer));
  if (trailer.tag != file_tag) damaged("its end is cut off, or has something added");
  const std::span<const std::byte> index = part_of(file, trailer.index_offset, trailer.index_size);
  if (checksum_of(index) != trailer.index_checksum) damaged("the checksum of its index is wrong");
  return index;
}

template <class Table>
std::vector<std::string> names_of(const flatbuffers::Vector<flatbuffers::Offset<Table>>* tables) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < count_of(tables); ++i) names.push_back(text_of(table_at(tables, i).name()));
  return names;
}

}  // namespace

struct Reader::Contents {
  explicit Contents(std::shared_ptr<const MappedFile> mapped)
      : file(std::move(mapped)), index_bytes(find_index(file->bytes())), index(index_bytes) {}

  /// The verifier does not check the alignment of structs, so it is copied as bytes.
  stored::Block block(int64_t number) const {
    if (number < 0 || number >= count_of(index->blocks())) damaged("an index is out of range");
    stored::Block found;
    std::memcpy(&found, index->blocks()->Data() + number * sizeof(found), sizeof(found));
    return found;
  }

  std::span<const std::byte> bytes_of(const stored::Block& block) const {
    return part_of(file->bytes(), block.offset(), block.size());
  }

  std::span<const std::byte> verified(int64_t number) const {
    const stored::Block found = block(number);
    if (checksum_of(bytes_of(found)) != found.checksum())
      damaged(fmt::format("the checksum of its {} bytes from byte {} is wrong", found.size(), found.offset()));
    return bytes_of(found);
  }

  Tensor tensor(int number, DType dtype, std::vector<int64_t> shape) const {
    const std::span<const std::byte> bytes = bytes_of(block(number));
    const Tensor borrowed = Tensor::borrow(dtype, shape, bytes.data(), file);
    if (borrowed.byte_count() != bytes.size()) damaged("a tensor does not fit its block");
    if (reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0) return borrowed;
    Tensor copy = Tensor::uninitialized(dtype, std::move(shape));
    std::ranges::copy(bytes, copy.data());
    return copy;
  }

  std::shared_ptr<const MappedFile> file;
  std::span<const std::byte> index_bytes;
  executorch::Verified<stored::Index> index;
};

bool is_packed(std::span<const std::byte> bytes) {
  return executorch::has_tag(bytes, 0, {file_tag.data(), file_tag.size()});
}

Reader::Reader(std::shared_ptr<const MappedFile> file) : contents_(std::make_shared<Contents>(std::move(file))) {}

std::vector<std::string> Reader::method_names() const { return names_of(contents_->index->methods()); }
std::vector<std::string> Reader::attachment_names() const { return names_of(contents_->index->attachments()); }

Method Reader::method(const std::string& name) const {
  const std::vector<std::string> names = method_names();
  const stored::Method& method =
      table_at(contents_->index->methods(), std::ranges::find(names, choose_method(names, name)) - names.begin());
  Graph graph = read_graph(method, contents_->index_bytes.size(), [&](int block, DType dtype, auto shape) {
    return contents_->tensor(block, dtype, std::move(shape));
  });
  if (method.shared_states() < 0 || method.shared_states() > std::ssize(graph.states))
    damaged("it shares states that it lacks");
  return {text_of(method.name()), std::move(graph), static_cast<size_t>(method.shared_states()), method.is_half()};
}

Rounding Reader::rounding() const {
  Rounding rounding{contents_->index->weight_bits()};
  const auto* methods = contents_->index->methods();
  for (int64_t i = 0; i < count_of(methods); ++i) rounding.is_half = rounding.is_half || table_at(methods, i).is_half();
  const auto* kept = contents_->index->keep_fp32();
  for (int64_t i = 0; i < count_of(kept); ++i) rounding.keep_fp32.push_back(table_at(kept, i).str());
  return rounding;
}

std::optional<std::string> Reader::attachment(std::string_view name) const {
  const std::vector<std::string> names = attachment_names();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  const auto bytes = contents_->verified(table_at(contents_->index->attachments(), found - names.begin()).block());
  return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void Reader::verify_checksums() const {
  parallel_for(count_of(contents_->index->blocks()), [&](int64_t number) { contents_->verified(number); });
}

}  // namespace pumice::formats::packed
