#pragma once

#include <cstdint>
#include <optional>

#include "store/files/recovery.hpp"
#include "store/files/snapshot.hpp"
#include "store/files/writer.hpp"

namespace ctq::files {

/// Checks a queue's capacity for a writer that may poll repeatedly. It counts without the queue mutex, caches the
/// count, and recounts only if enough entries may have been removed.
class PendingCounter {
public:
    /// Returns whether at most `max_count` entries are pending.
    bool is_within_limit(const QueueDirectory& queue, uint64_t max_count);
    /// After `is_within_limit` has returned true: returns whether the limit provably still holds for `file_map`, a
    /// listing taken under the queue mutex.
    bool is_still_within_limit(const QueueFileMap& file_map, uint64_t max_count) const;

private:
    struct CachedCount {
        FileFingerprints fingerprints;
        uint64_t pending_count = 0;
        /// Number of lines that the journal marked as deleted when `pending_count` was counted.
        uint64_t deleted_count = 0;
    };
    std::optional<CachedCount> cached_count_;
};

/// Adds all of `payload`, as delayed entries if its due time is in the future, or throws and adds nothing. Never waits
/// for a lock file. `may_defer_sync` and the result are as for `append_lines`.
AppendedRange enqueue_payload(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                              const RecoveryResult& recovery_result, const EnqueuePayload& payload,
                              bool may_defer_sync = false);

}  // namespace ctq::files
