#include "shader/emitter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace pumice::shader {
namespace {

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words text_words(std::string_view text) {
  Words words(text.size() / 4 + 1);
  for (size_t i = 0; i < text.size(); ++i) words[i / 4] |= uint32_t{static_cast<uint8_t>(text[i])} << (i % 4 * 8);
  return words;
}

bool rounds(spv::Op op) { return op == spv::OpFAdd || op == spv::OpFSub || op == spv::OpFMul || op == spv::OpFDiv; }

}  // namespace

void put(Words& code, spv::Op op, const Words& operands) {
  code.push_back(static_cast<uint32_t>(operands.size() + 1) << 16U | op);
  code.insert(code.end(), operands.begin(), operands.end());
}

size_t Emitter::KeyHash::operator()(const Words& key) const {
  uint64_t hash = 0;
  for (const uint32_t word : key) hash = hash * 0x100000001b3ULL + word;
  return hash_mix(hash, 0);
}

Emitter::Emitter(Settings settings) : settings_(std::move(settings)) {
  open(Nesting::branch, true);
  require(spv::CapabilityShader);
  library_ = new_id();
  bool_ = type(spv::OpTypeBool);
  unsigned_ = type(spv::OpTypeInt, {32, 0});
  signed_ = type(spv::OpTypeInt, {32, 1});
  float_ = type(spv::OpTypeFloat, {32});
}

Id Emitter::new_id() {
  definitions_.emplace_back();
  return static_cast<Id>(definitions_.size() - 1);
}

std::optional<uint32_t> Emitter::constant_bits(Id id) const {
  const Definition& made = definitions_[id];
  if (made.op == spv::OpConstant) return made.operands[0];
  if (made.op == spv::OpConstantTrue || made.op == spv::OpConstantFalse) return made.op == spv::OpConstantTrue;
  return std::nullopt;
}

Id Emitter::type(spv::Op op, const Words& operands) {
  Id& id = known_[joined({op, 0}, operands)];
  if (id == 0) declare(op, joined({id = new_id()}, operands));
  return id;
}

Id Emitter::words_type(int width) {
  return width == 1 ? unsigned_ : type(spv::OpTypeVector, {unsigned_, static_cast<uint32_t>(width)});
}

Id Emitter::pointer_type(spv::StorageClass storage, Id pointee) { return type(spv::OpTypePointer, {storage, pointee}); }

Id Emitter::constant(spv::Op op, Id type, const Words& operands) {
  Id& id = known_[joined({op, type}, operands)];
  if (id == 0) {
    declare(op, joined({type, id = new_id()}, operands));
    definitions_[id] = {op, operands};
  }
  return id;
}

void Emitter::declare(spv::Op op, const Words& operands) { put(declarations_, op, operands); }

Id Emitter::block_of(Id member) {
  const Id block = new_id();
  declare(spv::OpTypeStruct, {block, member});
  decorate(block, spv::DecorationBlock);
  put(decorations_, spv::OpMemberDecorate, {block, 0, spv::DecorationOffset, 0});
  return block;
}

Id Emitter::global(spv::StorageClass storage, Id pointee, Id id) {
  const Id pointer = pointer_type(storage, pointee);
  if (id == 0) id = new_id();
  declare(spv::OpVariable, {pointer, id, storage});
  if (storage == spv::StorageClassInput || settings_.memory_model) interface_.push_back(id);
  return id;
}

Id Emitter::local(Id pointee) {
  const Id pointer = pointer_type(spv::StorageClassFunction, pointee);
  const Id id = new_id();
  put(locals_, spv::OpVariable, {pointer, id, spv::StorageClassFunction});
  return id;
}

void Emitter::decorate(Id target, spv::Decoration decoration, const Words& operands) {
  put(decorations_, spv::OpDecorate, joined({target, decoration}, operands));
}

void Emitter::name(Id target, std::string_view text) { put(names_, spv::OpName, joined({target}, text_words(text))); }

Id Emitter::once(const Words& key, const std::function<Id()>& make) {
  Id& id = kept_[key];
  if (id == 0) id = make();
  return id;
}

bool Emitter::visible(Id id) const {
  const Definition& made = definitions_[id];
  return made.block == 0 || (made.depth < blocks_.size() && blocks_[made.depth].serial == made.block);
}

Id Emitter::numbered(spv::Op op, Id type, const Words& operands, size_t first_input, size_t input_count) {
  const bool uncontracted = exact && (rounds(op) || op == spv::OpExtInst);
  Id& id = known_[joined({op | (uncontracted ? 1U << 16U : 0), type}, operands)];
  if (id != 0 && visible(id)) return id;

  Definition made{op, operands};
  for (size_t i = first_input; i < first_input + input_count; ++i) {
    ensure(operands[i] != 0 && visible(operands[i]), "a shader value is used inside the block that made it");
    made.depth = std::max(made.depth, definitions_[operands[i]].depth);
    made.uniform = made.uniform && definitions_[operands[i]].uniform;
  }
  // Work under a condition stays there. So does a load from a buffer: a loop that never runs must not read.
  const bool from_buffer = op == spv::OpImageFetch || (op == spv::OpLoad && definitions_[operands[0]].in_buffer);
  auto outermost = static_cast<uint32_t>(blocks_.size() - 1);
  while (!from_buffer && blocks_[outermost].nesting == Nesting::loop) --outermost;
  made.depth = std::max(made.depth, outermost);
  made.block = blocks_[made.depth].serial;

  id = new_id();
  put(blocks_[made.depth].code, op, joined({type, id}, operands));
  if (uncontracted) decorate(id, spv::DecorationNoContraction);
  definitions_[id] = std::move(made);
  return id;
}

Id Emitter::pure(spv::Op op, Id type, const Words& inputs, const Words& literals) {
  return numbered(op, type, literals.empty() ? inputs : joined(inputs, literals), 0, inputs.size());
}

Id Emitter::extended(uint32_t instruction, Id type, const Words& inputs) {
  return numbered(spv::OpExtInst, type, joined({library_, instruction}, inputs), 2, inputs.size());
}

Id Emitter::effect(spv::Op op, Id type, const Words& operands) {
  const Id id = new_id();
  statement(op, joined({type, id}, operands));
  definitions_[id] = {spv::OpNop, {}, static_cast<uint32_t>(blocks_.size() - 1), blocks_.back().serial, false};
  return id;
}

void Emitter::statement(spv::Op op, const Words& operands) { put(blocks_.back().code, op, operands); }

void Emitter::open(Nesting nesting, bool uniform) { blocks_.push_back({{}, ++block_count_, nesting, uniform}); }

Words Emitter::close() {
  Words code = std::move(blocks_.back().code);
  blocks_.pop_back();
  return code;
}

void Emitter::append(const Words& code) {
  blocks_.back().code.insert(blocks_.back().code.end(), code.begin(), code.end());
}

bool Emitter::in_uniform_flow() const {
  return std::all_of(blocks_.begin(), blocks_.end(), [](const Block& block) { return block.uniform; });
}

Id Emitter::function(Id result_type, const Words& parameter_types, const std::function<Id(const Words&)>& body) {
  const Id id = new_id();
  std::vector<Block> outer = std::exchange(blocks_, {});
  open(Nesting::branch, false);
  statement(spv::OpFunction, {result_type, id, spv::FunctionControlInlineMask,
                              type(spv::OpTypeFunction, joined({result_type}, parameter_types))});
  Words parameters;
  for (const Id parameter : parameter_types) parameters.push_back(effect(spv::OpFunctionParameter, parameter, {}));
  statement(spv::OpLabel, {new_id()});
  statement(spv::OpReturnValue, {body(parameters)});
  statement(spv::OpFunctionEnd, {});
  functions_ = joined(std::move(functions_), close());
  blocks_ = std::move(outer);
  return id;
}

Words Emitter::finish() {
  const Id nothing = type(spv::OpTypeVoid);
  const Id signature = type(spv::OpTypeFunction, {nothing});
  const Id main = new_id();
  const Id entry = new_id();
  name(main, settings_.name);
  if (settings_.memory_model) require(spv::CapabilityVulkanMemoryModel);
  if (settings_.preserves_nan) require(spv::CapabilitySignedZeroInfNanPreserve);
  const bool rounds_halves = capabilities_.contains(spv::CapabilityRoundingModeRTE);
  if ((settings_.preserves_nan || rounds_halves) && !settings_.memory_model)
    require_extension("SPV_KHR_float_controls");

  Words code{spv::MagicNumber, settings_.memory_model ? 0x10500U : 0x10300U, 0, static_cast<Id>(definitions_.size()),
             0};
  for (const uint32_t capability : capabilities_) put(code, spv::OpCapability, {capability});
  for (const std::string& extension : extensions_) put(code, spv::OpExtension, text_words(extension));
  put(code, spv::OpExtInstImport, joined({library_}, text_words("GLSL.std.450")));
  put(code, spv::OpMemoryModel,
      {spv::AddressingModelLogical, settings_.memory_model ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450});
  put(code, spv::OpEntryPoint, joined(joined({spv::ExecutionModelGLCompute, main}, text_words("main")), interface_));
  put(code, spv::OpExecutionMode, {main, spv::ExecutionModeLocalSize, settings_.threads, 1, 1});
  if (settings_.preserves_nan) put(code, spv::OpExecutionMode, {main, spv::ExecutionModeSignedZeroInfNanPreserve, 32});
  if (rounds_halves) put(code, spv::OpExecutionMode, {main, spv::ExecutionModeRoundingModeRTE, 16});
  for (const Words* section : {&names_, &decorations_, &declarations_, &functions_})
    code = joined(std::move(code), *section);
  put(code, spv::OpFunction, {nothing, main, spv::FunctionControlMaskNone, signature});
  put(code, spv::OpLabel, {entry});
  code = joined(joined(std::move(code), locals_), blocks_.front().code);
  put(code, spv::OpReturn, {});
  put(code, spv::OpFunctionEnd, {});
  return code;
}

}  // namespace pumice::shader
