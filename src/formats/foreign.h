// Files that users mistake for a model. Each is refused by its name, with the remedy.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "formats/zip.h"

namespace pumice::formats {

inline constexpr std::string_view how_to_export =
    "`torch.export.save(torch.export.export(model, inputs), \"model.pt2\")`";

/// Throws `ErrorKind::invalid_file` for what a failed download leaves behind, such as a Git LFS pointer or a web page.
void require_downloaded(std::span<const std::byte> file);

/// Throws `ErrorKind::unsupported` for a front end that this build lacks.
[[noreturn]] void refuse_left_out(std::string_view what, std::string_view option);

/// Whether it starts as an ONNX model does, which has no tag.
bool is_onnx(std::span<const std::byte> file);

/// These throw `ErrorKind::invalid_file`: for a file that is no zip archive, and for an archive that is no .pt2 file.
[[noreturn]] void refuse_foreign_file(std::span<const std::byte> file);
[[noreturn]] void refuse_foreign_archive(const std::map<std::string, ZipEntry>& entries);

}  // namespace pumice::formats
