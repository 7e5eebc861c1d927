#include "store/files/history_files.hpp"

#include <set>

#include "history/chain.hpp"
#include "history/segment_loader.hpp"
#include "util/record.hpp"
#include "util/sha256.hpp"
#include "util/text.hpp"

namespace ctq::files {
namespace {

constexpr std::array<const char*, HistoryIndex::first_regular> format_1_logs{"history.old", "history"};
constexpr std::string_view gap_prefix = "history-gap-";
constexpr std::string_view pruned_prefix = "history-pruned-";
constexpr std::string_view pruned_temp_prefix = "history-pruning-";

std::string get_sealed_file_name(uint64_t number) {
    return fmt::format("{:010}.zst", number);
}

int64_t to_milliseconds(Time time) {
    return time.time_since_epoch().count();
}

/// Returns the numbers in a name of the form `PREFIX1-2` or `PREFIX1-2-3`, with 0 for a missing third.
std::optional<std::array<int64_t, 3>> parse_marker_name(std::string_view name, std::string_view prefix) {
    if (!name.starts_with(prefix)) return std::nullopt;
    name.remove_prefix(prefix.size());
    const auto first = parse_number<int64_t>(consume_token(name, '-'));
    const auto second = parse_number<int64_t>(consume_token(name, '-'));
    const auto third = name.empty() ? 0 : parse_number<int64_t>(name);
    return first && second && third ? std::optional(std::array{*first, *second, *third}) : std::nullopt;
}

/// The head file has two slots of one record each. A new head overwrites the older one, so a torn write leaves the
/// previous head, and no write needs free space.
constexpr const char* head_file_name = "head";
constexpr size_t head_slot_bytes = 160;
using HeadSlots = std::array<std::optional<HistoryHead>, 2>;

std::string encode_head_slot(const HistoryHead& head) {
    std::string slot =
        encode_record(head.segment, head.offset, head.position.event_count, format_digest(head.position.digest));
    slot.resize(head_slot_bytes, '\n');
    return slot;
}

HeadSlots read_head_slots(const os::File& file) {
    const std::string text = file ? file.read_text(0, 2 * head_slot_bytes) : "";
    HeadSlots slots;
    for (size_t index = 0; index < slots.size(); ++index) {
        std::string_view slot = std::string_view(text).substr(std::min(text.size(), index * head_slot_bytes));
        try {
            RecordReader record(consume_token(slot, '\n'));
            HistoryHead head{record.read_number<uint32_t>(), record.read_number(), {record.read_number()}};
            head.position.digest = parse_digest(record.read_text()).value_or(Digest());
            slots.at(index) = head;
        } catch (const CorruptionError&) {
            slots.at(index).reset();
        }
    }
    return slots;
}

bool is_before(const std::optional<HistoryHead>& left, const std::optional<HistoryHead>& right) {
    return right && (!left || std::tie(left->segment, left->offset) < std::tie(right->segment, right->offset));
}

class HistoryFiles final : public HistoryStorage {
public:
    HistoryFiles(std::optional<QueueDirectory> queue, LogCloser close_log)
        : queue_(std::move(queue)), close_log_(std::move(close_log)) {}

    HistoryIndex load_index() override {
        HistoryIndex index;
        if (!queue_ || !queue_->has_state()) return index;
        index.head = read_history_head(state());
        std::set<uint64_t> log_numbers;
        uint64_t lowest_number = HistoryIndex::first_regular;
        const auto add_segment = [&](uint64_t number, bool is_log) {
            lowest_number = std::min(lowest_number, number);
            index.end = std::max(index.end, number + 1);
            if (is_log) log_numbers.insert(number);
        };
        for (const std::string& name : state().list_names()) {
            for (uint64_t number = 0; number < format_1_logs.size(); ++number) {
                if (name == format_1_logs.at(number)) add_segment(number, true);
            }
            if (const auto gap = parse_marker_name(name, gap_prefix))
                index.gaps.push_back({Time(Duration(gap->at(0))), Time(Duration(gap->at(1)))});
            if (const auto pruned = parse_marker_name(name, pruned_prefix)) {
                const auto [first_number, cutoff_ms, pruned_count] = *pruned;
                index.first = std::max(index.first, static_cast<uint64_t>(first_number));
                // After a crash there may be two markers. The later one has the greater count.
                const auto marker = std::pair(static_cast<uint64_t>(pruned_count), Time(Duration(cutoff_ms)));
                std::tie(index.pruned_count, index.pruned_until) =
                    std::max(marker, std::pair(index.pruned_count, index.pruned_until));
            }
        }
        for (const std::string& name : list_file_names()) {
            if (const auto number = parse_segment_number(name)) add_segment(*number, name.ends_with(".log"));
        }
        if (index.head) add_segment(index.head->segment, false);
        index.first = std::max(index.first, lowest_number);
        index.end = std::max(index.end, index.first);
        index.unsealed.assign(log_numbers.lower_bound(index.first), log_numbers.end());
        std::erase(index.unsealed, index.end - 1);
        return index;
    }

    uint64_t get_size_bytes() override {
        uint64_t bytes = 0;
        if (!queue_ || !queue_->has_state()) return bytes;
        for (const char* name : format_1_logs) bytes += state().get_status(name).value_or(os::FileStatus()).size;
        for (const std::string& name : list_file_names())
            bytes += directory().get_status(name).value_or(os::FileStatus()).size;
        return bytes;
    }

    std::optional<Segment> read_segment(uint64_t number, size_t limit) override {
        if (!queue_ || !queue_->has_state()) return std::nullopt;
        os::File sealed_segment = open_sealed_segment(number);
        if (!sealed_segment) {
            const os::File log = number < format_1_logs.size()
                                     ? state().open_file(format_1_logs.at(number), os::OpenMode::read)
                                     : open_segment_file(get_log_file_name(number));
            if (log) return Segment{false, log.read_text()};
            // Another process may have sealed the log between the two opens.
            sealed_segment = open_sealed_segment(number);
        }
        if (!sealed_segment) return std::nullopt;
        return Segment{true, sealed_segment.read_text(0, std::min<uint64_t>(limit, sealed_segment.size()))};
    }

    void close_log(uint64_t number) override { close_log_(queue_.value(), number); }

    void replace_segment(uint64_t number, std::string_view sealed_segment) override {
        if (!has_directory())
            throw_error(ErrorKind::io, "cannot seal segment {} of the history in {}: its directory was deleted", number,
                        state().path());
        const std::string temp_name = fmt::format("{}.{}", get_sealed_file_name(number), os::make_temporary_name());
        os::AtomicFile temp_file(directory(), temp_name, directory().file());
        temp_file.file().write_at(0, sealed_segment);
        try {
            temp_file.commit_by_rename(directory(), get_sealed_file_name(number));
        } catch (const Error& error) {
            // Another process that sealed the same segment has removed this temporary file, after its own sync.
            if (error.system_error() != ENOENT) throw;
            return;
        }
        remove_log(number);
        for (const std::string& name : list_file_names()) {
            if (name.starts_with(get_sealed_file_name(number) + ".")) directory().remove_file(name);
        }
    }

    void prune_segments(uint64_t first, uint64_t pruned_count, Time pruned_until,
                        std::string_view entry_filter) override {
        const std::string marker =
            fmt::format("{}{}-{}-{}", pruned_prefix, first, to_milliseconds(pruned_until), pruned_count);
        if (!create_pruning_marker(marker, entry_filter)) return;
        for (const std::string& name : state().list_names()) {
            const auto pruned = parse_marker_name(name, pruned_prefix);
            const auto gap = parse_marker_name(name, gap_prefix);
            const bool is_superseded = pruned && name != marker && std::cmp_less_equal(pruned->at(0), first) &&
                                       std::cmp_less(pruned->at(2), pruned_count);
            if (is_superseded || name.starts_with(pruned_temp_prefix) ||
                (gap && gap->at(1) < to_milliseconds(pruned_until)))
                state().remove_file(name);
        }
        for (uint64_t number = 0; number < std::min<uint64_t>(first, format_1_logs.size()); ++number)
            remove_log(number);
        for (const std::string& name : list_file_names()) {
            if (parse_segment_number(name).value_or(first) < first) directory().remove_file(name);
        }
    }

    std::string read_pruned_entry_filter() override {
        while (const auto marker = find_last_pruning_marker()) {
            const os::File file = state().open_file(*marker, os::OpenMode::read);
            // A concurrent pruning may have replaced the marker.
            if (!file) continue;
            const std::string content = file.read_text();
            if (content.empty()) throw CorruptionError(fmt::format("{} is empty", file.path()));
            return content.starts_with("ctq format") ? "" : content;
        }
        return "";
    }

private:
    /// Returns false if a concurrent pruning has removed the temporary file.
    bool create_pruning_marker(const std::string& marker, std::string_view entry_filter) const {
        // A link needs no free block.
        if (entry_filter.empty()) {
            if (state().link_file("format", state(), marker) == os::Directory::LinkResult::source_missing)
                os::throw_errno("link to", state().get_child_path("format"));
            state().sync();
            return true;
        }
        os::AtomicFile temp_file(state(), std::string(pruned_temp_prefix) + os::make_temporary_name(), state().file());
        temp_file.file().write_at(0, entry_filter);
        try {
            temp_file.commit_by_rename(state(), marker);
        } catch (const Error& error) {
            if (error.system_error() != ENOENT) throw;
            return false;
        }
        return true;
    }

    /// Returns the name of the marker with the greatest event count.
    std::optional<std::string> find_last_pruning_marker() const {
        if (!queue_ || !queue_->has_state()) return std::nullopt;
        std::optional<std::string> marker;
        int64_t max_pruned_count = -1;
        for (const std::string& name : state().list_names()) {
            const auto pruned = parse_marker_name(name, pruned_prefix);
            if (!pruned || pruned->at(2) <= max_pruned_count) continue;
            max_pruned_count = pruned->at(2);
            marker = name;
        }
        return marker;
    }

    static std::optional<uint64_t> parse_segment_number(std::string_view name) {
        const auto number = parse_number<uint32_t>(consume_token(name, '.'));
        return name == "log" || name == "zst" ? number : std::nullopt;
    }

    const StateDirectory& state() const { return queue_.value().state(); }
    bool has_directory() {
        if (!directory_) directory_ = state().open_subdirectory(history_directory_name);
        return directory_.has_value();
    }
    const os::Directory& directory() const { return directory_.value(); }
    StringList list_file_names() { return has_directory() ? directory().list_names() : StringList(); }
    os::File open_segment_file(const std::string& name) {
        return has_directory() ? directory().open_file(name, os::OpenMode::read) : os::File();
    }
    os::File open_sealed_segment(uint64_t number) { return open_segment_file(get_sealed_file_name(number)); }

    void remove_log(uint64_t number) const {
        if (number < format_1_logs.size()) return state().remove_file(format_1_logs.at(number));
        directory().remove_file(get_log_file_name(number));
    }

    std::optional<QueueDirectory> queue_;
    LogCloser close_log_;
    std::optional<os::Directory> directory_;
};

}  // namespace

std::string get_log_file_name(uint64_t number) {
    return fmt::format("{:010}.log", number);
}

std::unique_ptr<HistoryStorage> open_history(std::optional<QueueDirectory> queue, LogCloser close_log) {
    return std::make_unique<HistoryFiles>(std::move(queue), std::move(close_log));
}

os::File create_log(const HistoryMutexGuard& /*history_mutex*/, const os::Directory& history_directory, uint64_t number,
                    const ChainPosition& start) {
    os::AtomicFile temp_file(history_directory, "log.new", history_directory.file());
    temp_file.file().write_at(0, history::make_log_header(start));
    return temp_file.commit_by_rename(history_directory, get_log_file_name(number));
}

std::optional<HistoryHead> read_history_head(const StateDirectory& state) {
    const HeadSlots slots = read_head_slots(state.open_file(head_file_name, os::OpenMode::read));
    return std::ranges::max(slots, is_before);
}

void save_history_head(const HistoryMutexGuard& history_mutex, const StateDirectory& state, const HistoryHead& head) {
    history_mutex.assert_held(state);
    const os::File file = state.open_file(head_file_name, os::OpenMode::write);
    const HeadSlots slots = read_head_slots(file);
    if (!is_before(std::ranges::max(slots, is_before), head)) return;
    const std::string slot = encode_head_slot(head);
    if (!slots[0] && !slots[1]) {
        os::write_file_atomically(state, head_file_name, slot + slot);
        return;
    }
    file.write_at(is_before(slots[0], slots[1]) ? 0 : head_slot_bytes, slot);
    file.sync();
}

void stage_segment(const StateDirectory& state, uint64_t number, const Segment& segment) {
    if (!segment.is_sealed && number < format_1_logs.size()) {
        os::write_file_atomically(state, format_1_logs.at(number), segment.bytes);
        return;
    }
    const os::Directory directory = state.create_subdirectory(history_directory_name);
    const os::AtomicFile temp_file(directory, "log.new", directory.file());
    temp_file.file().write_at(0, segment.bytes);
    temp_file.file().start_writeback(0, segment.bytes.size());
    directory.rename_file("log.new", directory,
                          segment.is_sealed ? get_sealed_file_name(number) : get_log_file_name(number));
}

void finish_staged_history(const QueueDirectory& queue, const HistoryIndex& index,
                           std::string_view pruned_entry_filter) {
    const StateDirectory& state = queue.state();
    if (const auto directory = state.open_subdirectory(history_directory_name)) {
        for (const std::string& name : directory->list_names()) directory->open_file(name, os::OpenMode::read).sync();
        directory->sync();
    }
    if (index.head) save_history_head(state.lock_history(), state, *index.head);
    if (index.first > HistoryIndex::first_regular || index.pruned_count > 0 || index.pruned_until > epoch)
        open_history(queue.reopen_read_only())
            ->prune_segments(index.first, index.pruned_count, index.pruned_until, pruned_entry_filter);
    for (const Gap& gap : index.gaps)
        state.link_file("format", state,
                        fmt::format("{}{}-{}", gap_prefix, to_milliseconds(gap.from), to_milliseconds(gap.until)));
}

bool are_events_durable(const QueueDirectory& queue, uint64_t event_count) {
    if (event_count == 0) return true;
    const auto head = read_history_head(queue.state());
    return head && head->position.event_count >= event_count;
}

uint64_t count_stored_events(const QueueDirectory& queue) {
    const auto storage = open_history(queue.reopen_read_only());
    return history::SegmentLoader(*storage, [](const history::IntegrityProblem&) {})
        .find_append_point()
        .position.event_count;
}

void sync_last_log(const QueueDirectory& queue) {
    const auto directory = queue.state().open_subdirectory(history_directory_name);
    if (!directory) return;
    const uint64_t last_number = open_history(queue.reopen_read_only())->load_index().end - 1;
    if (const os::File log = directory->open_file(get_log_file_name(last_number), os::OpenMode::read)) log.sync();
    directory->sync();
}

}  // namespace ctq::files
