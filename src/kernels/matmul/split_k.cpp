#include "kernels/matmul/split_k.h"

namespace pumice::kernels {

Bool is_last_split(Context& context, int counters, const Expr& block, int parts, const shader::Shared& memory,
                   int flag) {
  Shader& shader = context.shader();
  shader.fence();
  shader.barrier();
  const auto last = static_cast<uint32_t>(parts - 1);
  shader.when(shader.less(context.thread(), 1), [&] {
    const BufferView buffer = context.temporary(counters, Usage::coherent);
    // A fence pairs only with an atomic of its own thread. These two release and acquire for the whole workgroup.
    shader.fence();
    const U32 earlier = buffer.atomic(shader::Atomic::add, shader.value(block), shader.u32(1));
    shader.fence();
    shader.when(earlier == last, [&] { buffer.atomic(shader::Atomic::bit_and, shader.value(block), shader.u32(0)); });
    memory.store(shader.u32(flag), std::vector(4, earlier));
  });
  shader.barrier();
  return memory.load(shader.u32(flag))[0] == last;
}

}  // namespace pumice::kernels
