#include "history/chain.hpp"

#include <cstring>

#include "history/event_log.hpp"
#include "util/hash.hpp"
#include "util/sha256.hpp"

namespace ctq::history {
namespace {

constexpr std::string_view log_header_prefix = "\tlog\t";
constexpr std::string_view commit_prefix = "\tcommit";

std::string mark_lines_corrupt(std::string_view lines) {
    std::string marked_lines;
    while (!lines.empty()) marked_lines.append(corrupt_line_prefix).append(consume_token(lines, '\n')).push_back('\n');
    return marked_lines;
}

}  // namespace

void advance_chain(ChainPosition& position, std::string_view events) {
    position = {position.event_count + count_events(events), compute_sha256({as_bytes(position.digest), events})};
}

std::string make_log_header(const ChainPosition& start) {
    return fmt::format("{}{}\t{}\n", log_header_prefix, start.event_count, format_digest(start.digest));
}

std::optional<ChainPosition> parse_log_header(std::string_view log) {
    if (!log.starts_with(log_header_prefix) || !log.contains('\n')) return std::nullopt;
    std::string_view fields = consume_token(log, '\n').substr(log_header_prefix.size());
    const auto event_count = parse_number<uint64_t>(consume_token(fields, '\t'));
    const auto digest = parse_digest(fields);
    return event_count && digest ? std::optional(ChainPosition{*event_count, *digest}) : std::nullopt;
}

std::string make_commit_line(std::string_view events) {
    std::string line(commit_prefix);
    const fmt::format_int checksum(hash_bytes(events));
    line.append(1, '\t').append(checksum.data(), checksum.size()).push_back('\n');
    return line;
}

SegmentText::SegmentText(const ChainPosition& start_position)
    : text(make_log_header(start_position)), start(start_position), end(start_position) {}

void SegmentText::append_commit(std::string_view events) {
    advance_chain(end, events);
    text.append(events).append(commit_prefix).push_back('\n');
}

std::string_view consume_commit(std::string_view& unread, std::string_view& commit_line) {
    const std::string_view commit = unread;
    while (!unread.empty()) {
        const size_t line_offset = commit.size() - unread.size();
        if (!consume_token(unread, '\n').starts_with(commit_prefix)) continue;
        commit_line = commit.substr(line_offset, commit.size() - unread.size() - line_offset);
        return commit.substr(0, line_offset);
    }
    commit_line = {};
    return commit;
}

DecodedLog decode_log(std::string_view log, uint64_t durable_bytes, const std::optional<HistoryHead>& head) {
    DecodedLog decoded{.segment = SegmentText(parse_log_header(log).value())};
    SegmentText& segment = decoded.segment;
    segment.text.reserve(log.size());
    decoded.matches_head = !head || (head->offset == 0 && head->position == segment.start);
    std::string_view unread = log.substr(log.find('\n') + 1);
    for (;;) {
        decoded.valid_bytes = log.size() - unread.size();
        if (head && head->offset == decoded.valid_bytes) decoded.matches_head = head->position == segment.end;
        if (unread.empty()) return decoded;
        std::string_view commit_line;
        const std::string_view events = consume_commit(unread, commit_line);
        if (commit_line == make_commit_line(events)) {
            segment.append_commit(events);
        } else if (decoded.valid_bytes < durable_bytes) {
            segment.append_commit(mark_lines_corrupt(events));
            segment.has_corruption = true;
        } else {
            return decoded;
        }
    }
}

}  // namespace ctq::history
