#pragma once

#include <set>
#include <vector>

#include "history/segment_loader.hpp"

namespace ctq::history {

struct VerificationResult {
    /// The stored head, or the end of a history that format 3 has not appended to yet.
    ChainPosition head;
    /// The position from which the chain can be recomputed, which is later than the start once segments are pruned.
    ChainPosition anchor;
    /// In the order of the segments.
    std::vector<IntegrityProblem> problems;
    /// The recomputed positions at those of `checkpoint_counts` at which a commit ends.
    std::vector<ChainPosition> checkpoints;
};

/// Recomputes the hash chain from the events of every segment, and compares it with the segments' headers, their
/// metadata and the stored head. It uses several threads, and keeps only a few segments in memory.
VerificationResult verify_history(HistoryStorage& storage, std::set<uint64_t> checkpoint_counts = {});

}  // namespace ctq::history
