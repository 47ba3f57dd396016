#include "aten/calls/item.h"

#include "aten/formulas/tensor_math.h"

namespace pumice::aten {
namespace {

[[noreturn]] void refuse_kind(const Item& item, const char* expected) {
  if (const auto* unusable = item.as<formats::Unusable>()) refuse("{}", unusable->what);
  refuse("an argument that is not {}", expected);
}

}  // namespace

Item::Item() = default;
Item::Item(const Value& fresh) : content(std::make_shared<Alias>(fresh)) {}
Item::Item(const std::vector<Value>& fresh) : content(List(fresh.begin(), fresh.end())) {}
Item::Item(Handle tensor) : content(std::move(tensor)) {}
Item::Item(Scalar number) : content(std::move(number)) {}
Item::Item(List items) : content(std::move(items)) {}
Item::Item(formats::Unusable reason) : content(std::move(reason)) {}
Item::Item(const Item& other) = default;
Item::Item(Item&& other) noexcept = default;
Item& Item::operator=(const Item& other) = default;
Item& Item::operator=(Item&& other) noexcept = default;
Item::~Item() = default;

const Item::Handle& Item::handle() const {
  if (as<Handle>() == nullptr) refuse_kind(*this, "a tensor");
  return *as<Handle>();
}

const Item::List& Item::list() const {
  if (as<List>() == nullptr) refuse_kind(*this, "a list");
  return *as<List>();
}

Scalar Item::scalar() const {
  if (as<Handle>() != nullptr) return Scalar::of_element(tensor());
  if (as<Scalar>() == nullptr) refuse_kind(*this, "a number");
  return *as<Scalar>();
}

}  // namespace pumice::aten
