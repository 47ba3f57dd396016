// A .pt2 archive, from its bytes to a graph of primitives. Most mutations keep the zip and its JSON well-formed, so
// that they reach the graph reader and the lowerings.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "aten/import.h"
#include "formats/zip.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace pumice::fuzz {
namespace {

using Json = nlohmann::json;
using Entries = std::map<std::string, std::string>;

void append(std::string& bytes, uint64_t value, int width) {
  for (int i = 0; i < width; ++i, value >>= 8U) bytes.push_back(static_cast<char>(value));
}

/// With zeros for the versions, times and checksums.
std::string zip(const Entries& entries) {
  std::string bytes;
  std::string directory;
  for (const auto& [name, content] : entries) {
    std::string sizes;
    for (int copy = 0; copy < 2; ++copy) append(sizes, content.size(), 4);
    append(sizes, name.size(), 4);
    directory.append("PK\1\2").append(16, '\0').append(sizes).append(10, '\0');
    append(directory, bytes.size(), 4);
    directory.append(name);
    bytes.append("PK\3\4").append(14, '\0').append(sizes).append(name).append(content);
  }
  const size_t start = bytes.size();
  bytes.append(directory).append("PK\5\6").append(8, '\0');
  append(bytes, directory.size(), 4);
  append(bytes, start, 6);
  return bytes;
}

void mutate_text(std::string& text) {
  const size_t size = text.size();
  text.resize(size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
}

using Place = std::pair<std::string, Json*>;

void list_places(const std::string& key, Json& json, std::vector<Place>& places) {
  if (key == "metadata") return;
  places.emplace_back(key, &json);
  if (!json.is_structured()) return;
  for (const auto& [name, child] : json.items()) list_places(json.is_array() ? key + "[]" : name, child, places);
}

void mutate_json(Json& root, std::minstd_rand& random) {
  // What earlier inputs held under each key, which carries ops and arguments from one model to another.
  static std::map<std::string, std::vector<Json>> seen;
  std::vector<Place> places;
  list_places("", root, places);
  for (int i = 0; i < 4; ++i) {
    const auto& [key, json] = places[random() % places.size()];
    std::vector<Json>& kept = seen[key];
    if (kept.size() == 256) kept.erase(kept.begin() + static_cast<ptrdiff_t>(random() % kept.size()));
    if (seen.size() < 1024 && json->dump(-1, ' ', false, Json::error_handler_t::replace).size() < 512)
      kept.push_back(*json);
  }
  const auto& [key, json] = places[random() % places.size()];
  constexpr std::array<int64_t, 12> numbers{0, 1, 2, 3, 7, -1, -2, -9, 65536, INT32_MAX, INT64_MAX, INT64_MIN};
  if (json->is_number()) {
    *json = numbers.at(random() % numbers.size());
  } else if (json->is_boolean()) {
    *json = !json->get<bool>();
  } else if (json->is_string() && random() % 4 == 0) {
    mutate_text(json->get_ref<std::string&>());
  } else if (json->is_array() && !json->empty() && random() % 2 == 0) {
    const auto item = json->begin() + static_cast<ptrdiff_t>(random() % json->size());
    random() % 2 == 0 ? json->erase(item) : json->insert(json->end(), Json(*item));
  } else {
    *json = seen[key].empty() ? Json() : seen[key][random() % seen[key].size()];
  }
}

std::optional<std::string> mutate_archive(std::span<const std::byte> file, std::minstd_rand& random) try {
  Entries entries;
  std::vector<std::string> targets;
  for (const auto& [name, entry] : formats::read_zip(file)) {
    entries[name].assign(reinterpret_cast<const char*>(entry.bytes.data()), entry.bytes.size());
    if (name.ends_with(".json"))
      targets.insert(targets.end(), name.find("/models/") != std::string::npos ? 10 : 1, name);
  }
  if (targets.empty()) return std::nullopt;
  std::string& text = entries[targets[random() % targets.size()]];
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) return std::nullopt;
  mutate_json(json, random);
  text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  return zip(entries);
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace
}  // namespace pumice::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  const auto mutated =
      random() % 8 == 0 ? std::nullopt : pumice::fuzz::mutate_archive(pumice::fuzz::as_bytes(data, size), random);
  if (!mutated || mutated->size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(*mutated, data);
  return mutated->size();
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pumice;
  return fuzz::survives(
      [&] { aten::import_file(std::make_shared<MappedFile>(fuzz::as_bytes(data, size), nullptr), ""); });
}
