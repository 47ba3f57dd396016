// The SPIR-V builder: what it merges, hoists and refuses.
#include "shader/shader.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <spirv/unified1/spirv.hpp>

#include "pumice/error.h"
#include "shader/index_arithmetic.h"
#include "shader/memory.h"

namespace pumice::shader {
namespace {

std::vector<uint32_t> opcodes_of(Shader& shader) {
  constexpr size_t header_words = 5;
  const Words words = shader.finish();
  std::vector<uint32_t> opcodes;
  for (size_t at = header_words; at < words.size(); at += words[at] >> 16U) opcodes.push_back(words[at] & 0xffffU);
  return opcodes;
}

TEST(ShaderBuilder, FoldsConstantsAndMergesEqualWork) {
  Shader shader({"test"});
  EXPECT_EQ((shader.u32(6) * 7U).id, shader.u32(42).id);
  EXPECT_EQ((shader.thread() + 0U).id, shader.thread().id);
  EXPECT_EQ((shader.thread() * 3U).id, (shader.thread() * 3U).id);
  EXPECT_EQ(std::ranges::count(opcodes_of(shader), spv::OpIMul), 1);
}

TEST(ShaderBuilder, MergesOnlyLoadsThatNothingWrites) {
  Shader shader({"test"});
  const auto load = [&](Usage usage) { return Buffer(shader, 0, usage).load(shader.thread(), 1)[0].id; };
  EXPECT_EQ(load(Usage::read), load(Usage::read));
  EXPECT_NE(load(Usage::coherent), load(Usage::coherent));
}

TEST(ShaderBuilder, HoistsWhatALoopDoesNotChange) {
  Shader shader({"test"});
  shader.loop(0U, 8U, 1U, [&](U32 i) { Buffer(shader, 0, Usage::write).store(shader.thread() * 3U, {i ^ 5U}); });
  const std::vector<uint32_t> opcodes = opcodes_of(shader);
  const auto loop = std::ranges::find(opcodes, spv::OpLoopMerge);
  EXPECT_LT(std::ranges::find(opcodes, spv::OpIMul), loop);
  EXPECT_NE(std::find(loop, opcodes.end(), spv::OpBitwiseXor), opcodes.end());
}

TEST(ShaderBuilder, RefusesABarrierThatSomeThreadsMiss) {
  Shader uniform({"test"});
  EXPECT_NO_THROW(uniform.when(uniform.group(0) < 3U, [&] { uniform.barrier(); }));
  Shader branching({"test"});
  EXPECT_THROW(branching.when(branching.thread() < 3U, [&] { branching.barrier(); }), Error);
  Shader looping({"test"});
  EXPECT_THROW(looping.loop(0U, looping.thread(), 1U, [&](U32 /*i*/) { looping.barrier(); }), Error);
}

TEST(ShaderBuilder, RefusesAValueOutsideItsBlock) {
  Shader shader({"test"});
  U32 inner;
  shader.when(shader.thread() < 3U, [&] { inner = shader.thread() * 5U; });
  EXPECT_THROW(inner + 1U, Error);
}

TEST(ShaderBuilder, GivesEachPushConstantOneWordUpToTheLimit) {
  Shader shader({"test"});
  for (int position = 0; position < 64; ++position) shader.push_constant(push::Argument{position % 32});
  EXPECT_EQ(shader.push_constants().size(), 32U);
  EXPECT_THROW(shader.push_constant(push::FirstGroup{}), Error);
}

TEST(ShaderBuilder, HoldsOnlyForSizesWhoseIndicesFitAsTheyDid) {
  Shader shader({.name = "test", .symbols = {1000}});
  const Expr size = Expr::symbol(0, {1, Range::unbounded});
  shader.value(shader.index(shader.thread(), size) * size / 7);
  EXPECT_TRUE(shader.indices().widths().hold_for(std::vector<int64_t>{40000}));
  EXPECT_FALSE(shader.indices().widths().hold_for(std::vector<int64_t>{50000}));
}

}  // namespace
}  // namespace pumice::shader
