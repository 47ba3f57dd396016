// The instruction level of the builder: ids, types, constants, value numbering, blocks and the module's sections.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "shader/shader.h"

namespace pumice::shader {

struct Definition {
  spv::Op op = spv::OpNop;
  Words operands;
  /// How deep the block that holds it is nested, and that block's serial number; 0 for the module itself.
  uint32_t depth = 0;
  uint32_t block = 0;
  /// Whether all threads of a workgroup hold the same value.
  bool uniform = true;
  bool in_buffer = false;  ///< For a pointer.
};

class Emitter {
 public:
  explicit Emitter(Settings settings);
  const Settings& settings() const { return settings_; }

  Id new_id();
  Definition& definition(Id id) { return definitions_[id]; }
  /// The bits of a scalar constant.
  std::optional<uint32_t> constant_bits(Id id) const;

  // Declarations. Equal types and constants are declared once.
  void require(uint32_t capability) { capabilities_.insert(capability); }
  void require_extension(const std::string& name) { extensions_.insert(name); }
  Id type(spv::Op op, const Words& operands = {});
  template <class T>
  Id scalar_type() const {
    if constexpr (std::is_same_v<T, bool>) return bool_;
    if constexpr (std::is_same_v<T, float>) return float_;
    return std::is_signed_v<T> ? signed_ : unsigned_;
  }
  /// `width` words: a scalar or a vector.
  Id words_type(int width);
  Id pointer_type(spv::StorageClass storage, Id pointee);
  Id constant(spv::Op op, Id type, const Words& operands = {});
  Id word(uint32_t value) { return constant(spv::OpConstant, unsigned_, {value}); }
  /// Appends a declaration that is not shared, with its result id among `operands`.
  void declare(spv::Op op, const Words& operands);
  /// The interface block whose one member has this type.
  Id block_of(Id member);
  /// Declares a variable, under `id` if one was set aside for it.
  Id global(spv::StorageClass storage, Id pointee, Id id = 0);
  Id local(Id pointee);
  void decorate(Id target, spv::Decoration decoration, const Words& operands = {});
  void name(Id target, std::string_view text);
  /// The id kept under `key`, made on first use.
  Id once(const Words& key, const std::function<Id()>& make);

  // Instructions.
  /// A function of the ids `inputs`, which `literals` follow.
  Id pure(spv::Op op, Id type, const Words& inputs, const Words& literals = {});
  /// A pure instruction of GLSL.std.450.
  Id extended(uint32_t instruction, Id type, const Words& inputs);
  /// An instruction that stays where it is put; its result may differ between threads.
  Id effect(spv::Op op, Id type, const Words& operands);
  void statement(spv::Op op, const Words& operands);
  /// Whether `id` was defined in a block that is still open.
  bool visible(Id id) const;

  // Blocks. What is emitted between `open` and `close` lands after all that has been hoisted out of it.
  enum class Nesting : uint8_t { branch, loop };
  void open(Nesting nesting, bool uniform);
  void mark_divergent() { blocks_.back().uniform = false; }
  Words close();
  void append(const Words& code);
  bool in_uniform_flow() const;

  /// Defines a function, for instructions that call back. `body` gets the parameters and returns the result; it cannot
  /// use values from outside, or variables.
  Id function(Id result_type, const Words& parameter_types, const std::function<Id(const Words&)>& body);

  Words finish();

  /// Where each read-only vector of words came from, by its id.
  struct BufferLoad {
    uint32_t binding;
    Id position;
    uint32_t width;
    bool is_texel;
  };
  std::unordered_map<Id, BufferLoad> buffer_loads;
  /// With the variable of each, which `Shader::finish` gives its binding.
  std::vector<TexelView> texel_views;
  Words texel_variables;
  bool exact = false;
  uint32_t shared_bytes = 0;

 private:
  struct Block {
    Words code;
    uint32_t serial;
    Nesting nesting;
    bool uniform;
  };
  struct KeyHash {
    size_t operator()(const Words& key) const;
  };
  Id numbered(spv::Op op, Id type, const Words& operands, size_t first_input, size_t input_count);

  Settings settings_;
  std::vector<Definition> definitions_{1};
  std::vector<Block> blocks_;
  uint32_t block_count_ = 0;
  std::unordered_map<Words, Id, KeyHash> known_;
  std::map<Words, Id> kept_;
  std::set<uint32_t> capabilities_;
  std::set<std::string> extensions_;
  Words names_, decorations_, declarations_, functions_, locals_, interface_;
  Id library_, bool_, unsigned_, signed_, float_;
};

/// Appends one instruction to `code`.
void put(Words& code, spv::Op op, const Words& operands);

}  // namespace pumice::shader
