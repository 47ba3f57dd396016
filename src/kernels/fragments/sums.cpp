#include "kernels/fragments/sums.h"

#include <algorithm>
#include <set>

#include "base/integer.h"

namespace pumice::kernels {
namespace {

/// Of a thread's elements from its first, in rising order.
std::vector<int> offsets_along(const FragmentAxis& axis, Side side) {
  std::set<int> offsets;
  for (int matrix = 0; matrix < axis.matrices(); ++matrix) {
    for (int element = 0; element < fragment_elements; ++element)
      offsets.insert(static_cast<int>(axis.of_matrix(matrix).value()) + axis.of_element(side, element));
  }
  return {offsets.begin(), offsets.end()};
}

}  // namespace

FragmentSums::FragmentSums(Context& context, const FragmentAxis& rows, const FragmentAxis& columns)
    : context_(context),
      shader_(context.shader()),
      rows_(rows),
      columns_(columns),
      row_offsets_(offsets_along(rows, sum_rows)),
      column_offsets_(offsets_along(columns, sum_columns)) {
  const Expr lane = context.thread() % context.problem().capabilities.subgroup_size;
  thread_row_ = rows.of_thread(sum_rows, lane);
  thread_column_ = columns.of_thread(sum_columns, lane);
  while (std::cmp_less(column_count(), run_) || column_offsets_[run_ - 1] != run_ - 1) run_ /= 2;
  for (int i = 0; i < rows.matrices() * columns.matrices(); ++i)
    sums_.emplace_back(filled_matrix(shader_, {MatrixUse::sum, rows.size(), rows.size()}));
}

void FragmentSums::accumulate(const Matrices& left, const Matrices& right, int depth_matrices) const {
  for (int k = 0; k < depth_matrices; ++k) {
    std::vector<shader::Matrix> columns;
    columns.reserve(columns_.matrices());
    for (int j = 0; j < columns_.matrices(); ++j) columns.push_back(right(j, k));
    auto sum = sums_.begin();
    for (int i = 0; i < rows_.matrices(); ++i) {
      const shader::Matrix row = left(i, k);
      for (const shader::Matrix& column : columns) {
        sum->set(multiply_add(row, column, sum->get()));
        ++sum;
      }
    }
  }
}

std::pair<size_t, size_t> FragmentSums::cell_of(int row_matrix, int column_matrix, int element) const {
  const auto number = [&](const std::vector<int>& offsets, const FragmentAxis& axis, Side side, int matrix) {
    return std::ranges::find(offsets, axis.of_matrix(matrix).value() + axis.of_element(side, element)) -
           offsets.begin();
  };
  return {number(row_offsets_, rows_, sum_rows, row_matrix),
          number(column_offsets_, columns_, sum_columns, column_matrix)};
}

FragmentSums::Table FragmentSums::get() const {
  Table table(row_count(), std::vector<F32>(column_count()));
  for (int matrix = 0; std::cmp_less(matrix, sums_.size()); ++matrix) {
    int element = 0;
    for (const F32 sum : elements_of(sums_[matrix].get(), MatrixUse::sum, fragment_elements)) {
      const auto [row, column] = cell_of(matrix / columns_.matrices(), matrix % columns_.matrices(), element++);
      table[row][column] = sum;
    }
  }
  return table;
}

std::vector<F32> FragmentSums::elements(const Table& sums, int row_matrix, int column_matrix) const {
  std::vector<F32> values;
  for (int element = 0; element < fragment_elements; ++element) {
    const auto [row, column] = cell_of(row_matrix, column_matrix, element);
    values.push_back(sums[row][column]);
  }
  return values;
}

void FragmentSums::set(const Table& sums) const {
  for (int matrix = 0; std::cmp_less(matrix, sums_.size()); ++matrix) {
    sums_[matrix].set(shader::matrix_of({MatrixUse::sum, rows_.size(), rows_.size()},
                                        elements(sums, matrix / columns_.matrices(), matrix % columns_.matrices())));
  }
}

/// Every layout on record has its left factors as it has its sums.
shader::Matrix FragmentSums::as_factor(const Table& sums, int row_matrix, int column_matrix) const {
  const std::vector<F32> values = elements(sums, row_matrix, column_matrix);
  std::vector<U32> words;
  for (size_t i = 0; i < values.size(); i += 2)
    words.push_back(pack_rounded(context_.problem().family(), values[i], values[i + 1]));
  return matrix_of({MatrixUse::a, rows_.size(), rows_.size()}, words);
}

int FragmentSums::batch_for(const Slices& slices) const {
  if (slices.count == 1) return fragment_count();
  const auto most = static_cast<int>(slices.vectors / shader_.threads() / divide_up(run_, 4));
  if (most >= fragment_count()) return fragment_count();
  return most < slices.count ? most : most / slices.count * slices.count;
}

std::vector<Fragment> FragmentSums::places(const Slices& slices) const {
  const Expr slice = context_.thread() / (shader_.threads() / slices.count);
  const int in_row = static_cast<int>(column_count()) / run_;
  const int batch = batch_for(slices);
  std::vector<Fragment> fragments;
  for (int start = 0; start < fragment_count(); start += batch) {
    const int end = std::min(start + batch, fragment_count());
    for (int first = start; first < end; first += slices.count) {
      U32 row = shader_.u32(row_offsets_[first / in_row]);
      U32 column = shader_.u32(column_offsets_[static_cast<size_t>(first % in_row) * run_] / run_);
      for (int other = first + 1; other < std::min(first + slices.count, end); ++other) {
        const Bool is_mine = shader_.value(slice) == static_cast<uint32_t>(other - first);
        row = select(is_mine, shader_.u32(row_offsets_[other / in_row]), row);
        column =
            select(is_mine, shader_.u32(column_offsets_[static_cast<size_t>(other % in_row) * run_] / run_), column);
      }
      fragments.push_back({thread_row_ + shader_.index(row, row_offsets_.back() + 1),
                           thread_column_ + shader_.index(column, column_offsets_.back() / run_ + 1) * run_,
                           shader_.less(slice + first, end)});
    }
  }
  return fragments;
}

std::vector<Fragment> FragmentSums::collect(const Table& sums, const Slices& slices) const {
  std::vector<Fragment> fragments = places(slices);
  std::vector<F32> flat;
  for (const std::vector<F32>& row : sums) flat.insert(flat.end(), row.begin(), row.end());
  if (slices.count == 1) {
    for (size_t i = 0; i < flat.size(); ++i) fragments[i / run_].values.push_back(flat[i]);
    return fragments;
  }
  const int64_t threads = shader_.threads();
  const int64_t in_slice = threads / slices.count;
  const int64_t vectors = divide_up(run_, 4);
  const int batch = batch_for(slices);
  auto fragment = fragments.begin();
  for (int start = 0; start < fragment_count(); start += batch) {
    const int count = std::min(batch, fragment_count() - start);
    if (start > 0) shader_.barrier();
    for (int64_t vector = 0; vector < count * vectors; ++vector) {
      std::vector<U32> words;
      for (int i = 0; i < 4; ++i)
        words.push_back(
            shader::bitcast<uint32_t>(flat[(start + vector / vectors) * run_ + (vector % vectors * 4 + i) % run_]));
      slices.memory->store(shader_.value(vector * threads + context_.thread()), words);
    }
    shader_.barrier();
    for (int first = 0; first < count; first += slices.count, ++fragment) {
      const Expr mine = context_.clamped(context_.thread() / in_slice + first, count);
      fragment->values.resize(run_);
      for (int64_t slice = 0; slice < slices.count; ++slice) {
        for (int component = 0; component < run_; component += 4) {
          const std::vector<U32> words = slices.memory->load(shader_.value(
              (mine * vectors + component / 4) * threads + slice * in_slice + context_.thread() % in_slice));
          for (int i = 0; i < std::min(4, run_); ++i) {
            F32& sum = fragment->values[component + i];
            sum = slice == 0 ? shader::bitcast<float>(words[i]) : sum + shader::bitcast<float>(words[i]);
          }
        }
      }
    }
  }
  return fragments;
}

}  // namespace pumice::kernels
