#include "kernels/matmul/split_k.h"

namespace pumice::kernels {

Bool is_last_split(Context& context, int counters, const Expr& block, int parts, const shader::Shared& memory,
                   int flag) {
  Shader& shader = context.shader();
  // The barriers order the workgroup's accesses against those of its first thread, whose fences then release and
  // acquire for all. A fence in every thread costs several percent of a network's time.
  shader.barrier(shader::Visible::shared_and_buffers);
  const auto last = static_cast<uint32_t>(parts - 1);
  shader.when(shader.less(context.thread(), 1), [&] {
    const BufferView buffer = context.temporary(counters, Usage::coherent);
    shader.fence(shader::Order::release);
    const U32 earlier = buffer.atomic(shader::Atomic::add, shader.value(block), shader.u32(1));
    shader.when(earlier == last, [&] {
      shader.fence(shader::Order::acquire);
      buffer.atomic(shader::Atomic::bit_and, shader.value(block), shader.u32(0));
    });
    memory.store(shader.u32(flag), std::vector(4, earlier));
  });
  shader.barrier(shader::Visible::shared_and_buffers);
  return memory.load(shader.u32(flag))[0] == last;
}

}  // namespace pumice::kernels
