// The programs that ExecuTorch writes, with the graphs of their delegates merged in.
#pragma once

#include "base/mapped_file.h"
#include "formats/executorch/builder.h"

namespace pumice::formats::executorch {

bool is_pte(std::span<const std::byte> bytes);

std::vector<std::string> method_names(const std::shared_ptr<const MappedFile>& file);
/// Reads the method called `name` (if empty, the first). Its weights borrow the files' bytes.
/// Throws `ErrorKind::invalid_file`, or `ErrorKind::unsupported` for another backend's delegate.
Method read_pte(const std::shared_ptr<const MappedFile>& file, const std::string& name,
                const std::vector<std::shared_ptr<const MappedFile>>& data_files);

unstable::MethodSlots read_slots(const std::shared_ptr<const MappedFile>& file, const std::string& name);

}  // namespace pumice::formats::executorch
