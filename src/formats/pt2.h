// The archives that `torch.export.save` writes, from torch 2.9 on: a zip of JSON and raw weights.
#pragma once

#include <memory>
#include <string>

#include "base/mapped_file.h"
#include "formats/program.h"

namespace pumice::formats {

std::vector<std::string> pt2_method_names(const MappedFile& file);
/// Reads the model called `method` (if empty, the first). Its weights borrow the file's bytes.
/// Throws `ErrorKind::invalid_file`, or `ErrorKind::unsupported` for pickled contents.
Program read_pt2(const std::shared_ptr<const MappedFile>& file, const std::string& method);

/// PyTorch's pytree JSON as `Program` keeps it, given the value of each leaf. Empty if the text does not fit them.
std::string structure_of(const std::string& text, const std::vector<Argument>& leaves, bool is_of_inputs);

}  // namespace pumice::formats
