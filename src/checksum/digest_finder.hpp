#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "checksum/digest_table.hpp"

namespace ctq::checksum {

/// Finds a file's expected digest: in the given manifests, else in the innermost enclosing bag that lists the file,
/// else in a sidecar. Manifests stay in memory, and are loaded again when they change.
class DigestFinder {
public:
    explicit DigestFinder(const StringList& manifest_paths);

    /// `path` is normalized. Throws `ManifestError` if a manifest that may list it cannot be read, and another `Error`
    /// if its sidecar cannot.
    std::optional<ExpectedDigest> find_digest(const std::string& path);
    /// Makes the next `find_digest` check whether its manifests have changed, which it otherwise does once a second.
    void expire_cache() { ++generation_; }

private:
    struct CachedTable {
        /// Null if `error` is set.
        std::unique_ptr<DigestTable> table;
        std::string error;
        std::optional<uint64_t> checked_generation;
        std::chrono::steady_clock::time_point failed_at;
    };

    const DigestTable& refresh_table(CachedTable& cached, const std::function<StringList()>& list_manifests);
    std::optional<ExpectedDigest> find_in_bag(const std::string& directory, const std::string& path);

    StringList manifest_paths_;
    CachedTable given_table_;
    /// By directory, also for directories that turned out not to be bags.
    std::unordered_map<std::string, CachedTable> bag_tables_;
    size_t cached_record_count_ = 0;
    uint64_t generation_ = 0;
    std::chrono::steady_clock::time_point generation_started_at_;
};

/// A manifest is unreadable or malformed, which says nothing about the file that is being checked.
struct ManifestError : Error {
    explicit ManifestError(const std::string& message) : Error(ErrorKind::unavailable, message) {}
};

}  // namespace ctq::checksum
