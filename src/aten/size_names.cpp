#include "aten/size_names.h"

#include <algorithm>
#include <cctype>

namespace pumice::aten {

std::string with_size_names(const Graph& graph, const std::string& text) {
  const auto is_word = [](char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; };
  std::string result;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = is_word(*at) ? std::find_if_not(at, text.end(), is_word) : at + 1;
    std::string word(at, end);
    for (size_t id = 0; id < graph.symbols.size(); ++id) {
      if (word != Expr::symbol(static_cast<int>(id), {}).str()) continue;
      word = graph.symbols[id].name;
      break;
    }
    result += word;
    at = end;
  }
  return result;
}

}  // namespace pumice::aten
