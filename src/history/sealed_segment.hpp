#pragma once

#include <span>
#include <string>
#include <string_view>

#include "history/chain.hpp"
#include "history/segment_stats.hpp"

// A sealed segment is three zstd frames. The first two are skippable, so that zstdcat prints only the third:
//
// 1. its metadata;
// 2. a Bloom filter of its objects;
// 3. its text (chain.hpp).
//
// Each frame has a checksum. The functions that read a segment throw `CorruptionError`.

namespace ctq::history {

/// This gives the Bloom filter a false-positive rate of about 0.1%.
inline constexpr size_t filter_bytes_per_event = 2;

struct SegmentMetadata {
    ChainPosition start;
    ChainPosition end;
    bool has_corruption = false;
    /// The latest event time in this segment and in all earlier ones. A search by time can stop at the first segment
    /// for which this is too early, however the clock has been set.
    Time max_time;
    /// The XXH3 hash of the third frame, which ties that frame to this metadata.
    uint64_t content_hash = 0;
    SegmentStats stats;
};

/// `previous_max_time` is the `max_time` of the preceding segment.
std::string seal_segment(const SegmentText& segment, Time previous_max_time);

/// Returns the length of the first `frame_count` frames. If `prefix` is too short to tell, returns a greater length
/// than it has, with which to call again.
size_t get_frames_length(std::string_view prefix, int frame_count);
/// False for a segment that format 2 sealed, of which only `decompress_content` can be used.
bool has_current_format(std::string_view prefix);

/// `prefix` must contain the first frame.
SegmentMetadata read_segment_metadata(std::string_view prefix);
/// `prefix` must contain two frames. Returns false only if the segment has no event for any of the objects.
bool may_contain(std::string_view prefix, std::span<const uint64_t> object_hashes);
std::string decompress_content(std::string_view sealed_segment);
SegmentText unseal_segment(std::string_view sealed_segment);
/// Reads a segment whose metadata is corrupt, by recomputing its chain positions from its text.
SegmentText salvage_segment(std::string_view sealed_segment);

/// True if the statistics and the Bloom filter in `sealed_segment` are those of `segment`, which is its content.
bool matches_content(std::string_view sealed_segment, const SegmentText& segment);

}  // namespace ctq::history
