#include "aten/calls/call.h"

#include <algorithm>

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {

int wrap_axis(int64_t dimension, int rank) {
  const int count = std::max(rank, 1);
  if (dimension < -count || dimension >= count) refuse("dimension {} of a tensor that has {}", dimension, rank);
  return static_cast<int>(dimension < 0 ? dimension + count : dimension);
}

const Call::Argument* Call::find(Name name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  return found == arguments_.end() ? nullptr : &*found;
}

bool Call::takes(Name name) const { return find(name) != nullptr; }
bool Call::has(Name name) const { return takes(name) && !find(name)->item.is_none(); }

void Call::ignore(std::initializer_list<Name> names) {
  for (Argument& argument : arguments_) {
    if (std::ranges::find(names, argument.name) != names.end()) argument.is_pending = false;
  }
}

const Item& Call::item(Name name) {
  if (!takes(name)) refuse("this overload, which has no argument '{}'", name);
  ignore({name});
  const Item& found = find(name)->item;
  if (const auto* unusable = found.as<formats::Unusable>()) refuse("{}", unusable->what);
  return found;
}

Value Call::tensor(Name name) {
  const auto* number = item(name).as<Scalar>();
  return number != nullptr ? number->to_value(graph, number->dtype) : item(name).tensor();
}

std::optional<Value> Call::optional_tensor(Name name) { return has(name) ? std::optional(tensor(name)) : std::nullopt; }

std::vector<Value> Call::tensors(Name name) {
  std::vector<Value> values;
  for (const Item& element : item(name).list()) values.push_back(element.tensor());
  return values;
}

DType Call::promoted(std::initializer_list<Name> names) {
  Promotion promotion;
  for (const Name name : names) {
    if (!has(name)) continue;
    if (const auto* number = item(name).as<Scalar>()) {
      promotion.add_number(number->dtype);
    } else {
      promotion.add_tensor(tensor(name).dtype(), tensor(name).rank());
    }
  }
  return promotion.result();
}

Value Call::operand(Name name, DType dtype) {
  const auto* number = item(name).as<Scalar>();
  return number != nullptr ? number->to_value(graph, dtype) : cast(tensor(name), dtype);
}

bool Call::equals(Name name, double value) {
  const auto* number = item(name).as<Scalar>();
  return number != nullptr && number->literal && to_double(*number->literal) == value;
}

Shape Call::sizes(Name name, int count) {
  Shape shape;
  if (const auto* list = item(name).as<Item::List>()) {
    for (const Item& element : *list) shape.push_back(graph_state.size_of(element.scalar()));
  } else {
    shape.push_back(size(name));
  }
  if (count < 0) return shape;
  if (shape.size() == 1) shape.resize(count, Expr(shape[0]));
  if (std::ssize(shape) != count) refuse("'{}' of {} numbers where {} are needed", name, shape.size(), count);
  return shape;
}

int64_t Call::integer(Name name) { return integers(name, 1)[0]; }

std::vector<int64_t> Call::integers(Name name, int count) {
  std::vector<int64_t> numbers;
  for (const Expr& number : sizes(name, count)) {
    if (!number.is_constant()) refuse("'{}' that changes from run to run", name);
    // Lowerings compute with these unchecked.
    if (number.value() < INT32_MIN || number.value() > INT32_MAX)
      refuse("'{}' of {}, which is beyond 32 bits", name, number.value());
    numbers.push_back(number.value());
  }
  return numbers;
}

double Call::real(Name name) {
  const std::optional<Literal> literal = scalar(name).literal;
  if (is_complex(scalar(name).dtype)) refuse("'{}' that is complex", name);
  if (!literal) refuse("'{}' that changes from run to run", name);
  return to_double(*literal);
}

bool Call::flag(Name name) { return has(name) && real(name) != 0; }

std::string Call::text(Name name) {
  if (!has(name)) return "";
  if (item(name).as<std::string>() == nullptr) refuse("'{}' that is not a string", name);
  return *item(name).as<std::string>();
}

DType Call::dtype(Name name, DType otherwise) {
  if (!has(name)) return otherwise;
  if (item(name).as<DType>() == nullptr) refuse("'{}' that is not a dtype", name);
  return narrowed(*item(name).as<DType>());
}

DType Call::requested_dtype(DType otherwise) {
  const formats::Declaration* declared = declared_result();
  if (is_float(otherwise) && declared != nullptr && declared->dtype && is_float(*declared->dtype))
    otherwise = narrowed(*declared->dtype);
  return dtype("dtype", otherwise);
}

int Call::axis(Name name, int rank) { return wrap_axis(integer(name), rank); }

std::vector<int> Call::axes(Name name, int rank) {
  const std::vector<int64_t> given = has(name) ? integers(name) : std::vector<int64_t>();
  std::vector<int> axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (given.empty() || std::ranges::any_of(given, [&](int64_t d) { return wrap_axis(d, rank) == axis; }))
      axes.push_back(axis);
  }
  return axes;
}

Item Call::alias(Alias::Step step, Alias::WriteBack write_back) {
  return std::make_shared<Alias>(item(name_at(0)).handle(), std::move(step), std::move(write_back));
}

}  // namespace pumice::aten
