#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ctq/job.hpp"
#include "store/files/journal.hpp"
#include "store/files/snapshot.hpp"

namespace ctq::files {

/// A summary of a closed queue, so that the queue is not loaded again until one of its jobs can start.
struct IdleQueueCache {
    using JournalVersion = std::pair<uint64_t, Time>;

    /// While the queue files match these, only jobs with `ready_keys` can start before `next_due_at`. Unset if the
    /// cache is invalid.
    std::optional<FileFingerprints> fingerprints;
    /// Detects an update that only makes entries due, which changes no queue file.
    JournalVersion journal_version;
    std::vector<BatchKey> ready_keys;
    Time next_due_at = infinite_past;
    uint64_t remaining_count = 0;

    static JournalVersion get_journal_version(const QueueDirectory& queue) {
        const os::FileStatus status =
            (queue.has_state() ? queue.state().get_status(journal_name) : std::nullopt).value_or(os::FileStatus());
        return {status.inode ^ status.size << 32, status.modified_at};
    }

    bool is_valid(const QueueDirectory& queue, const FileFingerprints& current_fingerprints, Time now) const {
        return current_fingerprints == fingerprints && now < next_due_at &&
               get_journal_version(queue) == journal_version;
    }
};

}  // namespace ctq::files
