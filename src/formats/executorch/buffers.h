// Checked access to FlatBuffers and the bytes around them. A verified buffer may still lack any field, and its indices
// may point anywhere.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace pumice::formats::executorch {

[[noreturn]] inline void damaged(std::string_view what) {
  fail(ErrorKind::invalid_file, "it is damaged ({}); copy or export it again", what);
}

inline std::span<const std::byte> part_of(std::span<const std::byte> bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) damaged("a part lies beyond its end");
  return bytes.subspan(offset, size);
}

inline std::span<const std::byte> rest_of(std::span<const std::byte> bytes, uint64_t offset) {
  return bytes.subspan(part_of(bytes, 0, offset).size());
}

template <class Number>
Number number_at(std::span<const std::byte> bytes, uint64_t offset) {
  Number number{};
  std::memcpy(&number, part_of(bytes, offset, sizeof(number)).data(), sizeof(number));
  return number;
}

inline bool has_tag(std::span<const std::byte> bytes, size_t offset, std::string_view tag) {
  return bytes.size() >= offset + tag.size() && std::memcmp(bytes.data() + offset, tag.data(), tag.size()) == 0;
}

/// The root table of `bytes`, which are copied if they do not start on a multiple of 8.
template <class Root>
class Verified {
 public:
  explicit Verified(std::span<const std::byte> bytes) {
    constexpr unsigned deepest = 16;
    constexpr unsigned most_tables = 1U << 24U;
    const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
    if (reinterpret_cast<uintptr_t>(start) % sizeof(uint64_t) != 0) {
      copy_ = std::make_shared<std::vector<uint8_t>>(start, start + bytes.size());
      start = copy_->data();
    }
    const size_t size = std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
    if (!flatbuffers::Verifier(start, size, deepest, most_tables).VerifyBuffer<Root>(nullptr))
      damaged("its tables do not verify");
    root_ = flatbuffers::GetRoot<Root>(start);
  }

  const Root* operator->() const { return root_; }
  const Root& operator*() const { return *root_; }
  /// What keeps the tables valid, given what keeps `bytes`.
  std::shared_ptr<const void> owner_or(const std::shared_ptr<const void>& owner) const { return copy_ ? copy_ : owner; }

 private:
  std::shared_ptr<const std::vector<uint8_t>> copy_;
  const Root* root_;
};

template <class T>
const T& required(const T* field) {
  if (field == nullptr) damaged("a field is missing");
  return *field;
}

inline std::string text_of(const flatbuffers::String* text) { return text != nullptr ? text->str() : ""; }

template <class T>
int64_t count_of(const flatbuffers::Vector<T>* items) {
  return items != nullptr ? items->size() : 0;
}

template <class T>
const T& table_at(const flatbuffers::Vector<flatbuffers::Offset<T>>* tables, int64_t index) {
  if (index < 0 || index >= count_of(tables)) damaged("an index is out of range");
  return *tables->Get(static_cast<flatbuffers::uoffset_t>(index));
}

/// The verifier does not check the alignment of 8-byte elements, so they are copied as bytes.
template <class Wanted = int64_t, class T>
std::vector<Wanted> numbers_of(const flatbuffers::Vector<T>* items) {
  std::vector<T> stored(count_of(items));
  if (!stored.empty()) std::memcpy(stored.data(), items->Data(), stored.size() * sizeof(T));
  return {stored.begin(), stored.end()};
}

}  // namespace pumice::formats::executorch
