#include "formats/pt2.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "formats/foreign.h"
#include "formats/methods.h"
#include "formats/pt2_json.h"
#include "formats/weight_dedup.h"
#include "formats/zip.h"

namespace pumice::formats {
namespace {

using pt2::Json;

constexpr int schema_major = 8;

[[noreturn]] void refuse_old_archive() {
  fail(ErrorKind::unsupported,
       "it was saved by torch 2.8 or older, which pickles weights; export it again with torch 2.9 or later: {}",
       how_to_export);
}

/// The entries below the archive's one top folder.
class Archive {
 public:
  explicit Archive(std::span<const std::byte> file) : entries_(read_zip(file)) {
    for (const auto& [name, entry] : entries_) {
      if (name.ends_with("serialized_exported_program.json")) refuse_old_archive();
      if (name.ends_with("/archive_format") && std::ranges::count(name, '/') == 1)
        top_ = name.substr(0, name.find('/') + 1);
    }
    if (top_.empty() || text("archive_format") != "pt2") refuse_foreign_archive(entries_);
  }

  bool has(const std::string& name) const { return entries_.contains(top_ + name); }

  std::span<const std::byte> bytes(const std::string& name) const {
    const auto found = entries_.find(top_ + name);
    if (found == entries_.end()) fail(ErrorKind::invalid_file, "the archive lacks '{}'; export it again", name);
    if (!found->second.is_stored) {
      fail(ErrorKind::invalid_file,
           "'{}' is compressed or encrypted; use the file as torch.export.save wrote it, or repack it with `zip -0`",
           name);
    }
    return found->second.bytes;
  }

  std::string_view text(const std::string& name) const {
    const std::span<const std::byte> content = bytes(name);
    return {reinterpret_cast<const char*>(content.data()), content.size()};
  }

  /// The names of the models, in the order in which they were written.
  std::vector<std::string> models() const {
    const std::string folder = top_ + "models/";
    std::map<const std::byte*, std::string> by_place;
    for (const auto& [name, entry] : entries_) {
      if (name.starts_with(folder) && name.ends_with(".json")) {
        by_place[entry.bytes.data()] = name.substr(folder.size(), name.size() - folder.size() - 5);
      }
    }
    std::vector<std::string> names;
    for (const auto& [place, name] : by_place) names.push_back(name);
    return names;
  }

  /// The stored tensors that these descriptions of one model's weights and constants do not name.
  std::vector<WeightDeduplicator::Bytes> other_tensors(const Json& weights, const Json& constants) const {
    std::vector<WeightDeduplicator::Bytes> others;
    if (models().size() < 2) return others;
    std::set<std::string> own;
    for (const Json* config : {&weights, &constants}) {
      for (const Json& entry : config->at("config")) own.insert(entry.at("path_name").get<std::string>());
    }
    for (const auto& [name, entry] : entries_) {
      if (entry.is_stored && name.starts_with(top_ + "data/") && !own.contains(name.substr(name.rfind('/') + 1)))
        others.push_back(entry.bytes);
    }
    return others;
  }

 private:
  std::map<std::string, ZipEntry> entries_;
  std::string top_;
};

std::string choose_model(const Archive& archive, const std::string& method) {
  const std::vector<std::string> names = archive.models();
  if (names.empty()) {
    fail(ErrorKind::invalid_file,
         "the archive holds no exported program (AOTInductor packages hold machine code alone); make one with {}",
         how_to_export);
  }
  return choose_method(names, method);
}

/// How many elements of its storage a weight needs.
double reach_of(const Shape& shape, const Strides& strides, const std::string& name) {
  const auto natural = [&](const Expr& e) {
    if (!e.is_constant() || e.value() < 0)
      fail(ErrorKind::invalid_file, "the weight '{}' has a bad size or stride", name);
    return static_cast<double>(e.value());
  };
  double reach = natural(strides.offset) + 1;
  for (size_t d = 0; d < shape.size(); ++d) reach += (natural(shape[d]) - 1) * natural(strides.steps[d]);
  return std::ranges::find(shape, Expr(0)) == shape.end() ? reach : 0;
}

Tensor as_vector(std::span<const std::byte> bytes, DType dtype, const std::shared_ptr<const MappedFile>& file) {
  const auto count = static_cast<int64_t>(bytes.size() / size_of(dtype));
  if (reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0)
    return Tensor::borrow(dtype, {count}, bytes.data(), file);
  Tensor aligned = Tensor::uninitialized(dtype, {count});
  std::memcpy(aligned.data(), bytes.data(), aligned.byte_count());
  return aligned;
}

/// An archive does not record the names of its `Dim`s, so `pumice.compile` adds them.
void name_sizes(const Archive& archive, Program& program) {
  const std::string entry = "extra/pumice_size_names.json";
  if (!archive.has(entry)) return;
  const Json names = Json::parse(archive.text(entry));
  for (Symbol& symbol : program.symbols) symbol.name = names.value(symbol.name, symbol.name);
}

void read_weights(const Archive& archive, const std::string& model, const std::shared_ptr<const MappedFile>& file,
                  pt2::GraphReader& reader, Program& program) {
  const Json weights = Json::parse(archive.text("data/weights/" + model + "_weights_config.json"));
  const Json constants = Json::parse(archive.text("data/constants/" + model + "_constants_config.json"));
  std::map<std::pair<std::string, DType>, Tensor> storages;
  WeightDeduplicator deduplicator(archive.other_tensors(weights, constants));
  std::map<std::string, WeightDeduplicator::Bytes> contents;
  const std::set<size_t> read = values_read(program);
  for (Weight& weight : program.weights) {
    const bool is_weight = weights.at("config").contains(weight.name);
    const Json& config = (is_weight ? weights : constants).at("config");
    if (!config.contains(weight.name)) fail(ErrorKind::invalid_file, "the archive lacks the weight '{}'", weight.name);
    const Json& entry = config.at(weight.name);
    if (entry.at("use_pickle").get<bool>()) {
      fail(ErrorKind::unsupported,
           "the weight '{}' is a pickled tensor subclass; call torchao.utils.unwrap_tensor_subclass(model) before "
           "torch.export.export, or give the model to pumice.compile",
           weight.name);
    }
    Declaration& value = program.values[weight.value.id];
    const Declaration stored = reader.read_tensor_meta(entry.at("tensor_meta"));
    if (!stored.dtype)
      fail(ErrorKind::unsupported, "the weight '{}' has {}, which Pumice lacks", weight.name, stored.unusable_dtype);
    if (!stored.shape || !stored.strides || stored.dtype != value.dtype || stored.shape != value.shape) {
      fail(ErrorKind::invalid_file, "the weight '{}' is stored with another shape or dtype than the graph expects",
           weight.name);
    }
    value.strides = stored.strides;
    value.typical = stored.typical;
    const std::string path =
        (is_weight ? "data/weights/" : "data/constants/") + entry.at("path_name").get<std::string>();
    const std::span<const std::byte> bytes = archive.bytes(path);
    const double needed =
        reach_of(*stored.shape, *stored.strides, weight.name) * static_cast<double>(size_of(*stored.dtype));
    if (needed == 0 || (bytes.empty() && !read.contains(weight.value.id))) continue;
    if (bytes.empty()) {
      fail(ErrorKind::invalid_file,
           "the weight '{}' has no data, since it was a meta or fake tensor; load the model's real weights, as with "
           "`load_state_dict(weights, assign=True)`, and export it again",
           weight.name);
    }
    if (needed > static_cast<double>(bytes.size())) {
      fail(ErrorKind::invalid_file, "the weight '{}' needs {} bytes, but '{}' has {}", weight.name, needed, path,
           bytes.size());
    }
    const auto [storage, is_new] = storages.try_emplace({path, *stored.dtype});
    if (!contents.contains(path)) contents[path] = deduplicator.find(bytes);
    if (is_new) storage->second = as_vector(contents[path], *stored.dtype, file);
    weight.storage = storage->second;
  }
}

}  // namespace

std::vector<std::string> pt2_method_names(const MappedFile& file) { return Archive(file.bytes()).models(); }

Program read_pt2(const std::shared_ptr<const MappedFile>& file, const std::string& method) {
  if (!is_zip(file->bytes())) refuse_foreign_file(file->bytes());
  const Archive archive(file->bytes());
  const std::string name = choose_model(archive, method);
  if (archive.has("data/weights/" + name + ".pt")) refuse_old_archive();
  if (archive.has("byteorder") && archive.text("byteorder") != "little") {
    fail(ErrorKind::unsupported, "it was saved on a big-endian machine; export it again on a little-endian one");
  }
  try {
    const Json model = Json::parse(archive.text("models/" + name + ".json"));
    if (model.at("schema_version").at("major") != schema_major) {
      fail(ErrorKind::unsupported,
           "its schema is not version {}, which torch 2.9 to 2.13 write; export it with one of those, or update Pumice",
           schema_major);
    }
    Program program;
    pt2::GraphReader reader(model, program);
    pt2::Scope scope;
    Block main = reader.read_block(model.at("graph_module").at("graph"), scope);
    pt2::read_signature(model, main, program);
    program.calls = std::move(main.calls);
    read_weights(archive, name, file, reader, program);
    name_sizes(archive, program);
    return program;
  } catch (const Json::exception& error) {
    fail(ErrorKind::invalid_file, "its description of the model is damaged ({}); export it again",
         std::string(error.what()).substr(0, 300));
  }
}

}  // namespace pumice::formats
