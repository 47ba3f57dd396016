#include "formats/executorch/container.h"

#include "formats/foreign.h"

namespace pumice::formats::executorch {
namespace {

// Both kinds of file have a header after the root's offset and identifier.
constexpr size_t identifier_at = 4;
constexpr size_t header_at = 8;
constexpr size_t program_segments_at = 24;
constexpr size_t data_segments_at = 32;

}  // namespace

Container::Container(std::shared_ptr<const MappedFile> file,
                     const std::vector<std::shared_ptr<const MappedFile>>& data_files)
    : file_(std::move(file)), root_(file_->bytes()) {
  const std::span<const std::byte> bytes = file_->bytes();
  if (root_->version() != 0)
    fail(ErrorKind::unsupported, "it has version {} of ExecuTorch's format; update Pumice", root_->version());
  if (has_tag(bytes, header_at, "eh00")) segments_ = rest_of(bytes, number_at<uint64_t>(bytes, program_segments_at));
  for (int64_t i = 0; i < count_of(root_->named_data()); ++i) {
    const pte::NamedData& entry = table_at(root_->named_data(), i);
    named_[text_of(entry.key())] = segment(entry.segment());
  }
  for (const auto& data : data_files) add_data_file(data);
}

void Container::add_data_file(const std::shared_ptr<const MappedFile>& file) {
  const std::span<const std::byte> bytes = file->bytes();
  try {
    require_downloaded(bytes);
    if (!has_tag(bytes, identifier_at, "FT01") || !has_tag(bytes, header_at, "FH01"))
      fail(ErrorKind::invalid_file, "it is not a .ptd file of ExecuTorch 1.0 or later");
    const Verified<pte::DataFile> root(bytes);
    const std::span<const std::byte> segments = rest_of(bytes, number_at<uint64_t>(bytes, data_segments_at));
    for (int64_t i = 0; i < count_of(root->named_data()); ++i) {
      const pte::NamedData& entry = table_at(root->named_data(), i);
      const pte::Segment& place = table_at(root->segments(), entry.segment());
      named_.emplace(text_of(entry.key()), Storage{part_of(segments, place.offset(), place.size()), file});
    }
  } catch (const Error& error) {
    fail(error.kind(), "its data file '{}': {}", file->path(), error.what());
  }
}

const pte::Method& Container::method(const std::string& name) const {
  std::string known;
  for (int64_t i = 0; i < count_of(root_->methods()); ++i) {
    const pte::Method& method = table_at(root_->methods(), i);
    if (name.empty() || text_of(method.name()) == name) return method;
    known += (i == 0 ? "" : ", ") + text_of(method.name());
  }
  if (name.empty()) damaged("it has no method");
  fail(ErrorKind::invalid_argument, "it has no method '{}'; it has: {}", name, known);
}

Storage Container::segment(int64_t index) const {
  const pte::Segment& place = table_at(root_->segments(), index);
  return {part_of(segments_, place.offset(), place.size()), file_};
}

Storage Container::segment_part(const pte::SegmentParts& parts, uint32_t index) const {
  if (index >= count_of(parts.offsets())) damaged("an index is out of range");
  const std::span offsets(parts.offsets()->Data(), parts.offsets()->size() * sizeof(uint64_t));
  const auto offset = number_at<uint64_t>(std::as_bytes(offsets), index * sizeof(uint64_t));
  return {rest_of(segment(parts.segment()).bytes, offset), file_};
}

Storage Container::inline_bytes(const pte::Bytes& bytes) const {
  const auto& data = required(bytes.data());
  return {std::as_bytes(std::span(data.Data(), data.size())), root_.owner_or(file_)};
}

Storage Container::blob(const pte::Delegate& delegate) const {
  const pte::BlobPlace& place = required(delegate.blob());
  return place.is_segment() != 0 ? segment(place.index())
                                 : inline_bytes(table_at(root_->inline_blobs(), place.index()));
}

Storage Container::named(const std::string& key) const {
  const auto found = named_.find(key);
  if (found != named_.end()) return found->second;
  fail(ErrorKind::invalid_file,
       "its weight '{}' is kept in a .ptd file; name that file (--data, --data_path or data_files), or put it beside "
       "the model under the same name",
       key);
}

std::optional<Storage> Container::elements(const pte::Tensor& tensor) const {
  const pte::TensorExtras* extras = tensor.extras();
  if (extras != nullptr && extras->is_external() != 0) return named(text_of(extras->name()));
  if (tensor.buffer() == 0) return std::nullopt;
  if (tensor.allocation() != nullptr) {
    const auto index = static_cast<int64_t>(extras != nullptr ? extras->mutable_segment() : 0);
    return segment_part(table_at(root_->mutable_data(), index), tensor.buffer());
  }
  if (root_->constants() != nullptr && count_of(root_->constants()->offsets()) > 0)
    return segment_part(*root_->constants(), tensor.buffer());
  return inline_bytes(table_at(root_->inline_constants(), tensor.buffer()));
}

}  // namespace pumice::formats::executorch
