#include "history/verification.hpp"

#include <algorithm>
#include <deque>
#include <future>

#include "ctq/error.hpp"
#include "history/event_log.hpp"

namespace ctq::history {
namespace {

struct SegmentVerdict {
    uint64_t number = 0;
    /// Empty if the segment is intact.
    std::string problem;
    /// The recomputed positions that have one of the requested event counts.
    std::vector<ChainPosition> positions;
};

std::optional<uint64_t> find_first_corrupt_sequence(const SegmentText& segment) {
    const size_t offset = segment.text.find(fmt::format("\n{}", corrupt_line_prefix));
    if (offset == std::string::npos) return std::nullopt;
    return segment.start.event_count + count_events(std::string_view(segment.text).substr(0, offset)) + 1;
}

/// `sealed_segment` is empty for a log, or for a segment that is not migrated yet.
SegmentVerdict verify_segment(uint64_t number, const SegmentText& segment, const std::string& sealed_segment,
                              const std::set<uint64_t>& event_counts) {
    SegmentVerdict verdict{number};
    ChainPosition position = segment.start;
    std::string_view unread = segment.text;
    const bool has_valid_header = parse_log_header(unread) == segment.start;
    consume_token(unread, '\n');
    for (;;) {
        if (event_counts.contains(position.event_count)) verdict.positions.push_back(position);
        if (unread.empty()) break;
        std::string_view commit_line;
        advance_chain(position, consume_commit(unread, commit_line));
    }
    const std::string events = fmt::format("events {} to {}", segment.start.event_count + 1, segment.end.event_count);
    try {
        if (const auto sequence = find_first_corrupt_sequence(segment)) {
            verdict.problem = fmt::format("has a corrupt record at event {}", *sequence);
        } else if (!has_valid_header || position != segment.end) {
            verdict.problem = fmt::format("was changed: {} do not have the stored digest", events);
        } else if (!sealed_segment.empty() && !matches_content(sealed_segment, segment)) {
            verdict.problem = fmt::format("was changed: its statistics or object filter do not match {}", events);
        }
    } catch (const CorruptionError& error) {
        verdict.problem = fmt::format("is corrupt: {}", error.cause());
    }
    return verdict;
}

}  // namespace

VerificationResult verify_history(HistoryStorage& storage, std::set<uint64_t> checkpoint_counts) {
    std::map<uint64_t, std::string> problems;
    SegmentLoader loader(
        storage, [&](const IntegrityProblem& problem) { problems.try_emplace(problem.segment, problem.description); });
    const HistoryIndex& index = loader.index();
    VerificationResult result{.head = index.head.value_or(HistoryHead()).position};
    result.anchor = result.head;
    checkpoint_counts.insert(result.head.event_count);

    const auto collect_verdict = [&](const SegmentVerdict& verdict) {
        // This description is more precise than the loader's.
        if (!verdict.problem.empty()) problems[verdict.number] = verdict.problem;
        for (const ChainPosition& position : verdict.positions) {
            result.checkpoints.push_back(position);
            if (index.head && index.head->segment == verdict.number &&
                position.event_count == result.head.event_count && position != result.head)
                problems.try_emplace(verdict.number, "was changed: it does not have the digest of the stored head");
        }
    };
    // The storage is for one thread, so this thread reads and decompresses, and the others hash.
    constexpr size_t max_pending_segments = 2;
    std::deque<std::future<SegmentVerdict>> pending_verdicts;
    bool has_anchor = false;
    for (uint64_t number = index.first; number < index.end; ++number) {
        std::string sealed_segment;
        auto segment = loader.load_text(number, &sealed_segment);
        if (!segment) continue;
        if (!std::exchange(has_anchor, true)) result.anchor = segment->start;
        if (!index.head) result.head = segment->end;
        pending_verdicts.push_back(std::async(verify_segment, number, std::move(*segment), std::move(sealed_segment),
                                              std::cref(checkpoint_counts)));
        if (pending_verdicts.size() <= max_pending_segments) continue;
        collect_verdict(pending_verdicts.front().get());
        pending_verdicts.pop_front();
    }
    for (auto& verdict : pending_verdicts) collect_verdict(verdict.get());

    if (!has_anchor) result.checkpoints.push_back(result.head);
    if (result.anchor.event_count > index.pruned_count) {
        problems.try_emplace(index.first, fmt::format("lacks events {} to {}, which were not pruned",
                                                      index.pruned_count + 1, result.anchor.event_count));
    }
    for (auto& [number, description] : problems) result.problems.push_back({number, std::move(description)});
    return result;
}

}  // namespace ctq::history
