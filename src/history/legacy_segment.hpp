#pragma once

#include "history/chain.hpp"

namespace ctq::history {

/// Converts a segment that format 1 or 2 wrote, with one record for each event, to a text that continues the chain at
/// `start`. Events before `pruned_until` are left out, because format 2 pruned by time. Corrupt records are kept and
/// marked. The result is the same each time, so a reader can convert a segment that is not migrated yet. Throws
/// `CorruptionError` if a sealed segment cannot be decompressed.
SegmentText convert_legacy_segment(const Segment& stored, const ChainPosition& start, Time pruned_until);

}  // namespace ctq::history
