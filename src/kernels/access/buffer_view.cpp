#include "kernels/access/buffer_view.h"

#include <bit>

#include "base/error.h"

namespace pumice::kernels {
namespace {

using shader::Buffer;

/// The words that hold `values`, which fill them or else sit in the low bits of one.
std::vector<U32> pack(const GpuFamily& family, std::span<const Element> values, DType dtype) {
  std::vector<U32> words;
  const size_t bytes = size_of(dtype);
  for (size_t i = 0; i < values.size(); ++i) {
    if (dtype == DType::f16) {
      if (i % 2 == 0)
        words.push_back(pack_rounded(family, values[i].f32(),
                                     i + 1 < values.size() ? values[i + 1].f32() : values[i].shader->f32(0)));
    } else if (const std::vector<U32> bits = to_bits(values[i]); i * bytes % 4 == 0) {
      words.insert(words.end(), bits.begin(), bits.end());
    } else {
      words.back() = words.back() | (bits[0] << static_cast<uint32_t>(i * bytes % 4 * 8));
    }
  }
  return words;
}

}  // namespace

U32 BufferView::shifted(U32 position, int unit_bytes) const {
  if (!binding_.offset) return position;
  return position + shader_->push_constant(*binding_.offset) * static_cast<uint32_t>(16 / unit_bytes);
}

void BufferView::in_its_binding(U32 position, int unit_bytes,
                                const std::function<void(const Buffer&, U32)>& access) const {
  if (binding_.count == 1) return access(Buffer(*shader_, binding_.first, usage_), shifted(position, unit_bytes));
  const auto span = static_cast<uint32_t>(binding_.span_bytes / unit_bytes);
  for (uint32_t i = 0; i < binding_.count; ++i) {
    shader_->when(position / span == i, [&] { access(Buffer(*shader_, binding_.first + i, usage_), position % span); });
  }
}

std::vector<U32> BufferView::load(U32 position, int width) const {
  if (binding_.count == 1) return Buffer(*shader_, binding_.first, usage_).load(shifted(position, 4 * width), width);
  // Selects rather than branches, so that equal loads still merge; the idle bindings read their first word.
  const auto span = static_cast<uint32_t>(binding_.span_bytes / 4 / width);
  std::vector<U32> words;
  for (uint32_t i = 0; i < binding_.count; ++i) {
    const Bool here = position / span == i;
    const std::vector<U32> loaded =
        Buffer(*shader_, binding_.first + i, usage_).load(select(here, position % span, 0U), width);
    if (i == 0) words = loaded;
    for (int k = 0; k < width; ++k) words[k] = select(here, loaded[k], words[k]);
  }
  return words;
}

void BufferView::store(U32 position, const std::vector<U32>& words) const {
  in_its_binding(position, static_cast<int>(4 * words.size()),
                 [&](const Buffer& buffer, U32 at) { buffer.store(at, words); });
}

U32 BufferView::atomic(shader::Atomic operation, U32 position, U32 value) const {
  const shader::Variable<uint32_t> earlier(shader_->u32(0));
  in_its_binding(position, 4, [&](const Buffer& buffer, U32 at) { earlier.set(buffer.atomic(operation, at, value)); });
  return earlier.get();
}

std::pair<Buffer, U32> BufferView::halves_at(const Expr& address) const {
  ensure(binding_.count == 1, "a matrix is loaded through one binding");
  return {Buffer(*shader_, binding_.first, usage_), shifted(shader_->value(address), 2)};
}

BufferView::Vector BufferView::load_around(const Expr& address, DType dtype, Bool guard) const {
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  const int64_t aligned = (address - address.offset()).divisor();
  int64_t vector_width = 16 / bytes;
  while (vector_width > 1 && vector_width * bytes > 4 && aligned % vector_width != 0) vector_width /= 2;
  const U32 position = shader_->value(address / vector_width);
  const auto width = static_cast<int>(vector_width * bytes / 4);
  if (binding_.count > 1) return {load(select(guard, position, 0U), width), address % vector_width};
  // The binding may begin after the tensor does, so an idle load goes to the binding's own start.
  return {Buffer(*shader_, binding_.first, usage_).load(select(guard, shifted(position, 4 * width), 0U), width),
          address % vector_width};
}

void BufferView::touch(const Expr& address, DType dtype, Bool guard) const { load_around(address, dtype, guard); }

U32 BufferView::load_bytes(const Expr& address, Bool guard) const {
  const auto [words, component] = load_around(address, DType::i8, guard);
  return words[component.is_constant() ? component.value() / 4 : 0];
}

Element BufferView::load_element(const Expr& address, DType dtype, Bool guard) const {
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  const auto [words, component] = load_around(address, dtype, guard);
  if (bytes == 8) return from_bits({words[2 * component.value()], words[2 * component.value() + 1]}, dtype);
  const U32 word = words[component.is_constant() ? component.value() * bytes / 4 : 0];
  const Expr shift = component * bytes % 4 * 8;
  if (dtype != DType::f16) return from_bits({word >> shader_->value(shift)}, dtype);
  if (shift.is_constant()) return Element::of(unpack_half(word, shift == 0 ? 0 : 1), dtype);
  return Element::of(unpack_half(word >> shader_->value(shift), 0), dtype);
}

void BufferView::store_narrow(const Expr& address, U32 bits, int bytes) const {
  if (bytes == 2 ? capabilities_->storage_16bit : capabilities_->storage_8bit) {
    return in_its_binding(shader_->value(address), bytes,
                          [&](const Buffer& buffer, U32 at) { buffer.store_narrow(at, bits, 8 * bytes); });
  }
  // Other threads own the rest of the word. Integer atomics on disjoint bits give one result in any order.
  const U32 shift = shader_->value(address * bytes % 4 * 8);
  in_its_binding(shader_->value(address * bytes / 4), 4, [&](const Buffer& buffer, U32 at) {
    buffer.atomic(shader::Atomic::bit_and, at, ~(shader_->u32(bytes == 2 ? 0xffff : 0xff) << shift));
    buffer.atomic(shader::Atomic::bit_or, at, bits << shift);
  });
}

void BufferView::store_elements(const std::vector<Expr>& addresses, const std::vector<Element>& values,
                                DType dtype) const {
  const size_t bytes = size_of(dtype);
  for (size_t i = 0; i < addresses.size();) {
    const Expr& first = addresses[i];
    size_t run = 1;
    while (i + run < addresses.size() && run * bytes < 16 && addresses[i + run] == first + static_cast<int64_t>(run))
      ++run;
    run = std::bit_floor(run);
    while (first.divisor() % static_cast<int64_t>(run) != 0) run /= 2;
    if (run * bytes < 4) run = 1;
    const std::vector<U32> words = pack(capabilities_->family, std::span(values).subspan(i, run), dtype);
    if (run * bytes < 4) {
      store_narrow(first, words[0], static_cast<int>(bytes));
    } else {
      store(shader_->value(first / static_cast<int64_t>(run)), words);
    }
    i += run;
  }
}

}  // namespace pumice::kernels
