#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "aten/alias.h"
#include "aten/calls/scalar.h"

namespace pumice::aten {

/// What a call takes or gives. Lowerings return values, numbers and lists of them as they are.
struct Item {
  using List = std::vector<Item>;
  using Handle = std::shared_ptr<Alias>;

  // NOLINTBEGIN(google-explicit-constructor)
  Item();
  Item(const Value& fresh);
  Item(const std::vector<Value>& fresh);
  Item(Handle tensor);
  Item(Scalar number);
  Item(List items);
  Item(formats::Unusable reason);
  // NOLINTEND(google-explicit-constructor)
  // Out of line, since every lowering would otherwise compile the variant's own.
  Item(const Item& other);
  Item(Item&& other) noexcept;
  Item& operator=(const Item& other);
  Item& operator=(Item&& other) noexcept;
  ~Item();

  template <class T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  bool is_none() const { return content.index() == 0; }

  /// These refuse an item of another kind.
  const Handle& handle() const;
  Value tensor() const { return handle()->read(); }
  const List& list() const;
  /// A tensor of one element also serves.
  Scalar scalar() const;

  std::variant<std::monostate, Handle, Scalar, List, std::string, DType, const formats::Block*, formats::Unusable>
      content;
};

}  // namespace pumice::aten
