#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "history/chain.hpp"
#include "history/sealed_segment.hpp"

namespace ctq::history {

/// A part of a history that is missing or has been changed.
struct IntegrityProblem {
    uint64_t segment = 0;
    /// Completes the sentence "segment N of the history ...".
    std::string description;
};
/// Returns a message that names `queue` and the problem.
std::string describe_problem(std::string_view queue, const IntegrityProblem& problem);

using ProblemHandler = std::function<void(const IntegrityProblem&)>;

/// Loads the segments of one history in any order, in whichever format they are stored. It checks each against its
/// checksums, against the adjacent segments that it has seen, and against the head.
class SegmentLoader {
public:
    /// The length of the first read of `load_metadata`.
    static constexpr size_t metadata_prefix_bytes = 4096;

    /// `on_problem` is called at most once for each segment.
    SegmentLoader(HistoryStorage& storage, ProblemHandler on_problem);

    const HistoryIndex& index() const { return index_; }

    /// Reads only the start of a sealed segment. Returns nothing for any other segment, or if the start is corrupt:
    /// `load_text` then tells. It also reports a segment whose events were corrupt when it was sealed.
    std::optional<SegmentMetadata> load_metadata(uint64_t number);
    /// Returns false only if a sealed segment's Bloom filter has none of `object_hashes`.
    bool may_contain_objects(uint64_t number, std::span<const uint64_t> object_hashes);
    /// Returns nothing if the segment is missing or cannot be read. If it is sealed in the current format,
    /// `sealed_segment` receives its stored bytes, unless it is null.
    std::optional<SegmentText> load_text(uint64_t number, std::string* sealed_segment = nullptr);

    /// Returns where the next commit belongs. That is the start of a new log, with offset 0, unless the last segment is
    /// an intact log. After a loss the chain continues from the head, so that the loss stays evident.
    HistoryHead find_append_point();

    void report_problem(uint64_t number, std::string description);

private:
    struct Bounds {
        ChainPosition start;
        ChainPosition end;
    };

    std::optional<Segment> read_prefix(uint64_t number, int frame_count) const;
    SegmentText decode_segment(uint64_t number, const Segment& stored);
    SegmentText decode_current_log(uint64_t number, std::string_view log);
    ChainPosition find_start(uint64_t number);
    void check_bounds(uint64_t number, const Bounds& bounds);
    void check_link(uint64_t next_number);
    void report_missing(uint64_t number);
    bool is_head_segment(uint64_t number) const { return index_.head && index_.head->segment == number; }

    HistoryStorage& storage_;
    ProblemHandler on_problem_;
    HistoryIndex index_;
    /// By segment number.
    std::map<uint64_t, Bounds> bounds_;
    std::set<uint64_t> reported_segments_;
    /// The valid length of the last segment, once it has been loaded and found to be an intact log.
    std::optional<uint64_t> open_log_bytes_;
};

}  // namespace ctq::history
