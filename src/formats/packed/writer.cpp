#include <set>

#include "formats/packed/graphs.h"
#include "formats/packed/layout.h"

namespace pumice::formats::packed {

struct Writer::Contents {
  void append(std::span<const std::byte> bytes) {
    write(bytes);
    size += bytes.size();
  }

  stored::Block append_block(std::span<const std::byte> bytes, uint64_t checksum) {
    constexpr std::array<std::byte, block_alignment> zeros{};
    append(std::span(zeros).first((block_alignment - size % block_alignment) % block_alignment));
    append(bytes);
    return {size - bytes.size(), bytes.size(), checksum};
  }

  /// An earlier block with these bytes, unless it is `taken`, or else a new one.
  int store(std::span<const std::byte> bytes, std::set<int>& taken) {
    const uint64_t checksum = checksum_of(bytes);
    // The blocks are not at hand to compare, so a second hash makes the key 128 bits wide.
    std::vector<int>& equal = by_contents[{bytes.size(), checksum, checksum_of(bytes.subspan(bytes.size() / 2))}];
    const auto found = std::ranges::find_if(equal, [&](int block) { return taken.insert(block).second; });
    if (found != equal.end()) return *found;
    equal.push_back(static_cast<int>(blocks.size()));
    taken.insert(equal.back());
    blocks.push_back(append_block(bytes, checksum));
    return equal.back();
  }

  std::function<void(std::span<const std::byte>)> write;
  uint64_t size = 0;
  flatbuffers::FlatBufferBuilder builder;
  std::vector<stored::Block> blocks;
  std::map<std::array<uint64_t, 3>, std::vector<int>> by_contents;
  std::vector<flatbuffers::Offset<stored::Method>> methods;
  std::vector<flatbuffers::Offset<stored::Attachment>> attachments;
};

Writer::Writer(std::function<void(std::span<const std::byte>)> write) : contents_(std::make_unique<Contents>()) {
  contents_->write = std::move(write);
  const Header header;
  contents_->append(std::as_bytes(std::span(&header, 1)));
}

Writer::~Writer() = default;

void Writer::add_method(const Method& method, const std::map<NodeId, Weight>& weights) {
  // Equal weights of one method stay apart. As one node they would be fused otherwise, which changes the rounding.
  std::set<int> taken;
  contents_->methods.push_back(write_graph(contents_->builder, method, weights, [&](const Tensor& tensor) {
    return contents_->store({tensor.data(), tensor.byte_count()}, taken);
  }));
}

void Writer::add_attachment(const std::string& name, std::string_view contents) {
  std::set<int> taken;
  const int block = contents_->store(std::as_bytes(std::span(contents)), taken);
  flatbuffers::FlatBufferBuilder& builder = contents_->builder;
  contents_->attachments.push_back(stored::CreateAttachment(builder, builder.CreateString(name), block));
}

void Writer::finish(const Rounding& rounding) {
  flatbuffers::FlatBufferBuilder& builder = contents_->builder;
  const auto blocks = builder.CreateVectorOfStructs(contents_->blocks);
  const auto methods = builder.CreateVector(contents_->methods);
  const auto attachments = builder.CreateVector(contents_->attachments);
  const auto kept = builder.CreateVectorOfStrings(rounding.keep_fp32);
  builder.Finish(stored::CreateIndex(builder, blocks, methods, attachments, rounding.weight_bits, kept));
  const auto bytes = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  const stored::Block index = contents_->append_block(bytes, checksum_of(bytes));
  const Trailer trailer{index.offset(), index.size(), index.checksum()};
  contents_->append(std::as_bytes(std::span(&trailer, 1)));
}

}  // namespace pumice::formats::packed
