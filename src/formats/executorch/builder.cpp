#include "formats/executorch/builder.h"

#include <algorithm>
#include <numeric>

#include "formats/executorch/buffers.h"

namespace pumice::formats::executorch {
namespace {

Strides dense_strides(const std::vector<int64_t>& sizes, const std::vector<int64_t>& given_order) {
  const std::vector<int64_t> order = checked_order(given_order, sizes.size());
  Strides strides{Shape(sizes.size()), 0};
  int64_t step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides.steps[*axis] = step;
    step *= std::max<int64_t>(sizes[*axis], 1);
  }
  return strides;
}

Tensor copy_of(std::span<const std::byte> bytes, DType dtype) {
  Tensor copy = Tensor::uninitialized(dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))});
  std::copy_n(bytes.data(), copy.byte_count(), copy.data());
  return copy;
}

}  // namespace

Strides row_major_strides(const Shape& shape) {
  Strides strides{Shape(shape.size()), 0};
  Expr step = 1;
  for (size_t d = shape.size(); d-- > 0; step = step * shape[d]) strides.steps[d] = step;
  return strides;
}

std::vector<int64_t> checked_order(const std::vector<int64_t>& order, size_t rank) {
  std::vector<int64_t> row_major(rank);
  std::iota(row_major.begin(), row_major.end(), 0);
  if (order.empty()) return row_major;
  if (!std::ranges::is_permutation(order, row_major)) damaged("a tensor has a bad order of dimensions");
  return order;
}

int64_t checked_count(const std::vector<int64_t>& sizes) {
  constexpr size_t highest_rank = 16;
  constexpr double most_elements = 0x1p40;
  double reach = 1;
  for (const int64_t size : sizes) reach *= static_cast<double>(std::max<int64_t>(size, 1));
  if (sizes.size() > highest_rank || reach > most_elements || std::ranges::any_of(sizes, [](auto n) { return n < 0; }))
    damaged("a tensor has impossible sizes");
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Reference Builder::declare_number() {
  program.values.emplace_back();
  return {program.values.size() - 1};
}

Reference Builder::declare_symbol(const std::string& name, int64_t least, int64_t typical) {
  const Range range{least, INT32_MAX};
  const Reference value = declare_number();
  program.values.back().number = Expr::symbol(static_cast<int>(program.symbols.size()), range);
  program.symbols.push_back({name, range, std::clamp(typical, range.low, range.high)});
  return value;
}

Reference Builder::declare_tensor(DType dtype, const std::optional<std::vector<int64_t>>& sizes) {
  Declaration declared{.dtype = dtype};
  if (sizes) {
    checked_count(*sizes);
    declared.shape = to_shape(*sizes);
    declared.strides = dense_strides(*sizes, {});
  }
  program.values.push_back(std::move(declared));
  return {program.values.size() - 1};
}

Reference Builder::add_weight(const std::string& name, DType dtype, const std::vector<int64_t>& sizes,
                              const std::vector<int64_t>& order, const std::optional<Storage>& storage) {
  Weight weight{name, declare_tensor(dtype, sizes)};
  program.values.back().strides = dense_strides(sizes, order);
  if (const int64_t count = checked_count(sizes); storage && count > 0) {
    const std::span<const std::byte> bytes = part_of(storage->bytes, 0, count * size_of(dtype));
    const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0;
    weight.storage = is_aligned ? Tensor::borrow(dtype, {count}, bytes.data(), storage->owner) : copy_of(bytes, dtype);
  }
  program.weights.push_back(weight);
  return weight.value;
}

void Builder::unshare(Reference weight) {
  for (Weight& found : program.weights) {
    if (found.value.id == weight.id && found.storage)
      found.storage = copy_of({found.storage->data(), found.storage->byte_count()}, found.storage->dtype());
  }
}

Holding Builder::holding_of(Reference weight) const {
  const auto found = std::find_if(program.weights.rbegin(), program.weights.rend(),
                                  [&](const Weight& item) { return item.value.id == weight.id; });
  const Declaration& declared = program.values[weight.id];
  if (!declared.dtype || !declared.shape || !is_static(*declared.shape)) damaged("a buffer has no dtype or shape");
  return {*declared.dtype, evaluate(*declared.shape, {}), found->storage};
}

void Builder::share(Reference weight, const std::string& name) {
  // A later update replaces this one.
  add_update(weight, {weight});
  if (!name.empty()) shared_by_name[name] = weight;
}

void Builder::add_update(Reference weight, Argument value) { program.updates.push_back({weight, std::move(value)}); }

void Builder::call(std::string op, std::vector<Argument> arguments, std::vector<Argument> results) {
  std::vector<std::string> names(arguments.size());
  program.calls.push_back({std::move(op), std::move(arguments), std::move(names), std::move(results)});
}

Argument Builder::call(std::string op, std::vector<Argument> arguments) {
  Argument result{declare_number()};
  call(std::move(op), std::move(arguments), {result});
  return result;
}

}  // namespace pumice::formats::executorch
