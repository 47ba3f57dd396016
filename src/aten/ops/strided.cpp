// Ops whose meaning depends on how PyTorch laid a tensor out, which only the file's declared strides tell.
#include <algorithm>

#include "aten/calls/lowering.h"
#include "aten/weights.h"

namespace pumice::aten {
namespace {

const formats::Strides& strides_of(const Alias& tensor) {
  if (tensor.declared == nullptr || !tensor.declared->strides) refuse("a tensor whose strides the file does not give");
  return *tensor.declared->strides;
}

/// PyTorch returns its input unless the dtype, the device or the layout has to change.
bool returns_its_input(Call& call) {
  const formats::Declaration* input = call.same().handle()->declared;
  const formats::Declaration* result = call.declared_result();
  if (input == nullptr || result == nullptr) return true;
  if (input->dtype != result->dtype) return false;
  if (!input->typical || !result->typical) return true;
  return input->typical->device == result->typical->device && input->typical->strides == result->typical->strides;
}

Item to_dtype(Call& call) {
  const Value x = call.input();
  const DType dtype = call.has("other") ? call.tensor("other").dtype() : call.dtype("dtype", x.dtype());
  const bool copies = call.flag("copy") || call.op() == "_to_copy" || dtype != x.dtype();
  return !copies && returns_its_input(call) ? call.same() : converted(x, dtype);
}

Item::Handle base_of_plain_view(const Item::Handle& tensor) {
  if (!tensor->is_plain_view()) refuse("a conjugate, or a view of another dtype; clone it first");
  return Alias::base_of(tensor);
}

/// Takes the elements of `base` in the order of its memory, of which they must be all.
Alias::Step memory_of(Call& call, Alias& base) {
  const SymbolValues hints = call.graph.hints();
  const Shape steps = strides_of(base).steps;
  const auto order = dense_order(evaluate(base.declared->shape.value(), hints), evaluate(steps, hints));
  if (!order) refuse("an input or weight with gaps or overlaps in its memory; make it contiguous before exporting");
  return [order = *order](const Value& x) { return flat(permute(x, order)); };
}

/// The view of `base` that the arguments describe. Offsets count from the start of PyTorch's storage.
Alias::Step strided_step(Call& call, Alias& base, const Expr& default_offset) {
  const Shape shape = call.sizes("size");
  const Shape steps = call.sizes("stride");
  const Expr start =
      (call.has("storage_offset") ? call.size("storage_offset") : default_offset) - strides_of(base).offset;
  const Index place = axes_of(shape);
  Expr position = start;
  Expr last = start;
  for (size_t d = 0; d < shape.size(); ++d) {
    position = position + place[d] * steps.at(d);
    last = last + (shape[d] - 1) * steps.at(d);
  }
  const Expr is_inside = is_less(-1, start) * is_less(last, element_count(base.read().shape()));
  call.graph_state.require(max(is_inside, is_equal(element_count(shape), 0)),
                           "as_strided must stay within the tensor whose memory it views");
  return [=, memory = memory_of(call, base)](const Value& x) { return view(memory(x), shape, {{position}}); };
}

Item as_strided(Call& call) {
  const Item::Handle self = call.same().handle();
  const Item::Handle base = base_of_plain_view(self);
  return std::make_shared<Alias>(base, strided_step(call, *base, strides_of(*self).offset));
}

Item as_strided_scatter(Call& call) {
  Alias& self = *call.same().handle();
  return overwrite(call.input(), strided_step(call, self, strides_of(self).offset),
                   call.operand("src", call.input().dtype()));
}

/// Elements beyond the old ones are undefined in PyTorch, and zero here.
Item resized(Call& call) {
  const Shape shape = call.takes("size") ? call.sizes("size") : call.tensor("the_template").shape();
  if (shape == call.input().shape()) return call.same();
  if (call.has("memory_format") && call.text("memory_format") != "contiguous") refuse("a memory format");
  const Item::Handle self = call.same().handle();
  const Item::Handle base = base_of_plain_view(self);
  const Expr start = strides_of(*self).offset - strides_of(*base).offset;
  return std::make_shared<Alias>(base, [=, memory = memory_of(call, *base)](const Value& x) {
    const Value elements = memory(x);
    return reshape(pad(elements, {-start}, {start + element_count(shape) - elements.size(0)}, int64_t{0}), shape);
  });
}

Item stride_of(Call& call) {
  return Scalar::of_integer(strides_of(*call.same().handle()).steps.at(call.axis("dim", call.input().rank())));
}

Item is_contiguous(Call& call) {
  if (call.has("memory_format") && call.item("memory_format").as<std::string>() != nullptr &&
      call.text("memory_format") != "contiguous")
    refuse("a memory format");
  Alias& self = *call.same().handle();
  const Shape steps = strides_of(self).steps;
  const auto order =
      dense_order(evaluate(self.declared->shape.value(), call.graph.hints()), evaluate(steps, call.graph.hints()));
  return Scalar::of_bool(order && std::ranges::is_sorted(*order) ? 1 : 0);
}

}  // namespace

Lowerings strided_lowerings() {
  return {
      {"to _to_copy type_as contiguous", to_dtype},
      {"as_strided", as_strided},
      {"as_strided_copy", [](Call& call) -> Item { return as_strided(call).tensor(); }},
      {"as_strided_scatter", as_strided_scatter},
      {"resize_ resize_as_", resized},
      {"resize resize_as", [](Call& call) -> Item { return resized(call).tensor(); }},
      {"sym_stride", stride_of},
      {"sym_storage_offset",
       [](Call& call) -> Item { return Scalar::of_integer(strides_of(*call.same().handle()).offset); }},
      {"sym_is_contiguous", is_contiguous},
  };
}

}  // namespace pumice::aten
