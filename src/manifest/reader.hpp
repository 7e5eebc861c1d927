#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "ctq/bytes.hpp"
#include "manifest/line_parser.hpp"

namespace ctq::manifest {

inline constexpr const char* bag_declaration_name = "bagit.txt";

struct ManifestVisitor {
    /// `record.path` is absolute. Lines are numbered from 1.
    std::function<void(const Record& record, uint64_t line_number)> on_record;
    std::function<void(const std::string& cause, uint64_t line_number)> on_malformed_line;
};

/// Reads the manifest at `path`, whose content `source` gives. It is a BagIt manifest if it has such a name and a bag
/// declaration is beside it. Relative paths start at its directory. Except for UTF-16 and ISO-8859-1 text, which is
/// converted at once, memory does not grow with the manifest. Throws `Error` if the bag's declaration is unreadable.
void read_manifest(const std::string& path, const Source& source, const ManifestVisitor& visitor);

/// Returns the rules for a file that is named `manifest-ALGORITHM.txt` or `tagmanifest-ALGORITHM.txt`, with a supported
/// algorithm.
std::optional<BagRules> parse_bag_manifest_name(std::string_view file_name);

/// Returns `path` as an absolute path without `.`, `..` or repeated slashes. It resolves symbolic links only where a
/// `..` follows one, so that objects keep their names when a linked directory moves.
std::string normalize_path(const std::string& path);

}  // namespace ctq::manifest
