#include "kernels/rows/team.h"

#include <algorithm>

namespace pumice::kernels {
namespace {

std::vector<U32> to_words(const Team::Values& values) {
  std::vector<U32> words;
  for (const Element& value : values) {
    for (const U32 word : to_bits(value)) words.push_back(word);
  }
  return words;
}

Team::Values from_words(const std::vector<U32>& words, const Team::Values& like) {
  Team::Values values;
  auto next = words.begin();
  for (const Element& value : like) {
    const auto end = next + words_in(value.dtype);
    values.push_back(from_bits({next, end}, value.dtype));
    next = end;
  }
  return values;
}

}  // namespace

bool can_shuffle(const Capabilities& capabilities, int64_t threads) {
  return capabilities.subgroup_arithmetic && capabilities.subgroup_size > 1 &&
         threads % capabilities.subgroup_size == 0;
}

Team::Values Team::through_memory(const Values& values, const Join& join, int64_t count, int64_t stride) {
  Shader& shader = context_.shader();
  const int64_t threads = shader.threads();
  std::vector<U32> words = to_words(values);
  if (!memory_ || memory_words_ < words.size()) {
    memory_words_ = words.size();
    memory_.emplace(shader, threads * static_cast<int64_t>(words.size()));
  }
  const auto place = [&](const Expr& thread, size_t word) {
    return shader.value(thread + threads * static_cast<int64_t>(word));
  };
  for (size_t w = 0; w < words.size(); ++w) memory_->store(place(context_.thread(), w), {words[w]});
  shader.barrier();
  const Expr first = context_.thread() / (stride * count) * (stride * count) + context_.thread() % stride;
  Values total;
  for (int64_t member = 0; member < count; ++member) {
    for (size_t w = 0; w < words.size(); ++w) words[w] = memory_->load(place(first + member * stride, w))[0];
    total = member == 0 ? from_words(words, values) : join(total, from_words(words, values));
  }
  shader.barrier();
  return total;
}

Team::Values Team::reduce(Values values, const Join& join) {
  int64_t stride = stride_;
  const int64_t end = stride_ * size_;
  for (; shuffles_ && stride < end && stride < context_.problem().capabilities.subgroup_size; stride *= 2) {
    std::vector<U32> words = to_words(values);
    for (U32& word : words) word = context_.shader().shuffle_xor(word, static_cast<uint32_t>(stride));
    values = join(values, from_words(words, values));
  }
  while (stride < end) {
    const int64_t count = end / stride <= 16 ? end / stride : 8;
    values = through_memory(values, join, count, stride);
    stride *= count;
  }
  return values;
}

Team::Values Team::reduce(Values values, Combine how) {
  return reduce(std::move(values), [how](const Values& a, const Values& b) {
    Values joined;
    for (size_t i = 0; i < a.size(); ++i) joined.push_back(combine(how, a[i], b[i]));
    return joined;
  });
}

std::vector<F32> Team::reduce(const std::vector<F32>& values, Combine how) {
  Values elements;
  for (const F32 value : values) elements.push_back(Element::of(value));
  std::vector<F32> results;
  for (const Element& element : reduce(std::move(elements), how)) results.push_back(element.f32());
  return results;
}

}  // namespace pumice::kernels
