#include "history/cancel_order.hpp"

#include <iterator>

#include "util/hash.hpp"
#include "util/text.hpp"

// Both encodings are a list of words that starts with one of the markers below. A preceding entry is the decimal hash
// of its line, followed by `!` if it had started. A history's length is `HASH:COUNT`, with the hash of the queue's name
// and an empty count if it is unknown.

namespace ctq::history {
namespace {

constexpr std::string_view complete_marker = "all";
constexpr std::string_view incomplete_marker = "some";

std::string make_queue_prefix(std::string_view queue) {
    return fmt::format(" {:x}:", hash_bytes(queue));
}

std::optional<uint64_t> read_history_length(QueueInspector& store, const std::string& queue) {
    try {
        const HistoryIndex index = store.open_history(queue)->load_index();
        if (index.head) return index.head->position.event_count;
        return index.first == index.end ? std::optional<uint64_t>(0) : std::nullopt;
    } catch (const Error& error) {
        // A queue that this account cannot read must not prevent a cancel in another.
        if (error.kind() == ErrorKind::unavailable) throw;
        return std::nullopt;
    }
}

}  // namespace

PrecedingEntries PrecedingEntries::parse(std::string_view text) {
    PrecedingEntries preceding{.is_complete = consume_token(text, ' ') == complete_marker};
    while (!text.empty()) {
        std::string_view word = consume_token(text, ' ');
        const bool is_started = word.ends_with('!');
        preceding.items.push_back({parse_number<uint64_t>(consume_token(word, '!')).value_or(0), is_started});
    }
    return preceding;
}

bool PrecedingEntryTracker::is_fence(const Entry& entry) {
    if (entry.tasks() != last_tasks_) {
        last_tasks_ = entry.tasks();
        is_last_fence_ = effects_.get_effects(last_tasks_).affects_others;
    }
    return is_last_fence_;
}

void PrecedingEntryTracker::add_retained(const ScannedEntry& scanned) {
    const std::string_view object = scanned.entry.object();
    uint32_t& last_node = is_fence(scanned.entry)
                              ? last_fence_node_
                              : *last_node_by_object_.emplace(object, StringHashMap::get_fingerprint(object), 0).first;
    const bool is_started = scanned.is_running || (scanned.job_state != nullptr && scanned.job_state->is_started);
    nodes_.push_back({hash_bytes(scanned.entry.line()), last_node, is_started});
    last_node = static_cast<uint32_t>(nodes_.size());
}

std::string_view PrecedingEntryTracker::encode_preceding_entries(const Entry& cancelled) {
    if (nodes_.empty()) return complete_marker;
    encoded_entries_.clear();
    size_t entry_count = 0;
    const auto append_nodes = [&](uint32_t node_number, bool is_every_node_related) {
        for (; node_number != 0 && ++entry_count <= PrecedingEntries::max_count;
             node_number = is_every_node_related ? node_number - 1 : nodes_[node_number - 1].previous) {
            const Node& node = nodes_[node_number - 1];
            fmt::format_to(std::back_inserter(encoded_entries_), " {}{}", node.line_hash, node.is_started ? "!" : "");
        }
    };
    if (is_fence(cancelled)) {
        append_nodes(static_cast<uint32_t>(nodes_.size()), true);
    } else {
        if (const uint32_t* last_node = last_node_by_object_.find(cancelled.object())) append_nodes(*last_node, false);
        append_nodes(last_fence_node_, false);
    }
    return encoded_entries_.insert(0, entry_count > PrecedingEntries::max_count ? incomplete_marker : complete_marker);
}

std::string encode_history_lengths(QueueInspector& store, const std::string& own_queue) {
    // The result is part of every event header that the cancel writes.
    constexpr size_t max_queue_count = 64;
    std::vector<std::string> queues = store.list_queues();
    if (queues.size() > max_queue_count) return "";
    std::string history_lengths(complete_marker);
    std::erase(queues, own_queue);
    store.inspect_queues(queues, QueueParts::history, [&](const std::string& queue) {
        const std::optional<uint64_t> length = read_history_length(store, queue);
        if (length != 0U) history_lengths += make_queue_prefix(queue) + (length ? std::to_string(*length) : "");
    });
    return history_lengths;
}

std::optional<uint64_t> find_history_length(std::string_view history_lengths, std::string_view queue) {
    if (history_lengths.empty()) return std::nullopt;
    const std::string prefix = make_queue_prefix(queue);
    const size_t offset = history_lengths.find(prefix);
    if (offset == std::string_view::npos) return 0;
    history_lengths.remove_prefix(offset + prefix.size());
    return parse_number<uint64_t>(consume_token(history_lengths, ' '));
}

}  // namespace ctq::history
