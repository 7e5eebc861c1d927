#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "manifest/line_parser.hpp"
#include "os/file.hpp"
#include "util/arena.hpp"
#include "util/string_hash_map.hpp"
#include "util/text.hpp"

namespace ctq::checksum {

/// The recorded digest that a file is checked against.
struct ExpectedDigest {
    manifest::Algorithm algorithm = manifest::Algorithm::md5;
    std::string digest;
    /// The manifest or sidecar that has it.
    std::string source;
    /// True if another record has a different digest of the same algorithm.
    bool is_contradicted = false;
};

/// The strongest digest of each file in a set of manifests.
class DigestTable {
public:
    /// Throws `Error` if a manifest is unreadable or has a malformed line.
    explicit DigestTable(StringList manifest_paths);

    /// `path` is normalized. It may also reach the file through other symbolic links than the manifest's path does.
    std::optional<ExpectedDigest> find_digest(const std::string& path) const;
    /// True if the table was loaded from `manifest_paths`, and none of them has changed since.
    bool is_current(const StringList& manifest_paths) const;
    size_t size() const { return records_.size(); }

private:
    struct StoredRecord {
        Arena::Ref digest = 0;
        uint32_t manifest_index = 0;
        manifest::Algorithm algorithm = manifest::Algorithm::md5;
        bool is_contradicted = false;
    };

    void load_manifest(uint32_t manifest_index);
    void add_record(const manifest::Record& record, uint32_t manifest_index);
    std::string_view get_digest(const StoredRecord& record) const;
    const uint32_t* find_through_links(const std::string& path) const;

    StringList manifest_paths_;
    /// Both are indexed like `manifest_paths_`.
    std::vector<os::FileStatus> manifest_statuses_;
    StringList canonical_directories_;
    /// Maps a path to its index in `records_`.
    StringHashMap record_indexes_;
    std::deque<StoredRecord> records_;
    Arena digests_;
};

}  // namespace ctq::checksum
