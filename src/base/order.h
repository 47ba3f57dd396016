// Stable sorting by a number. Every caller shares one sort, where each instance of the standard's takes kilobytes.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace pumice {

/// The positions of `keys` from the least to the greatest, with equal ones as they came.
std::vector<size_t> ascending_order(std::span<const double> keys);

template <class T, class Key>
void sort_by(std::vector<T>& items, const Key& key) {
  std::vector<double> keys(items.size());
  for (size_t i = 0; i < items.size(); ++i) keys[i] = static_cast<double>(std::invoke(key, items[i]));
  std::vector<T> sorted;
  sorted.reserve(items.size());
  for (const size_t position : ascending_order(keys)) sorted.push_back(std::move(items[position]));
  items = std::move(sorted);
}

}  // namespace pumice
