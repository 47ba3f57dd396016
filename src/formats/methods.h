#pragma once

#include <string>
#include <vector>

namespace pumice::formats {

/// The one of a file's methods that `wanted` stands for: the first if it is empty. The only method of a .pt2 file is
/// called "model", and answers to "forward" too. Throws `ErrorKind::invalid_argument` with the list.
const std::string& choose_method(const std::vector<std::string>& names, const std::string& wanted);

}  // namespace pumice::formats
