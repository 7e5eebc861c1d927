#include "store/files/delayed_entries.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "entry/reader.hpp"
#include "os/directory.hpp"
#include "os/spool.hpp"
#include "os/system.hpp"
#include "store/files/side_files.hpp"
#include "store/files/writer.hpp"
#include "util/duration.hpp"
#include "util/lines.hpp"
#include "util/record.hpp"

namespace ctq::files {
namespace {

// The file of one delayed enqueue is a header record with the number of entries, and then their lines. Files of format
// 2 have no header.

/// An open delayed file that has been verified.
struct DelayedFile {
    /// Closed if the file does not exist.
    os::File file;
    /// The complete lines before any damage are the bytes in `[begin, intact_end)`.
    uint64_t begin = 0;
    uint64_t intact_end = 0;
    uint64_t intact_count = 0;
    bool has_submit_times = false;
    /// Describes the damage, if the file is zeroed or truncated.
    std::optional<std::string> damage;

    /// Returns the intact lines. This object must outlive the result.
    EnqueuePayload make_intact_payload() const;
};

/// Sets `begin` and `has_submit_times`, and returns the entry count. Returns nothing if the file has no valid header.
std::optional<uint64_t> read_delayed_header(DelayedFile& delayed_file) {
    constexpr size_t max_header_bytes = 64;
    const std::string text = delayed_file.file.read_text(0, max_header_bytes);
    const size_t line_length = text.find('\n');
    if (line_length == std::string::npos) return std::nullopt;
    try {
        RecordReader record(std::string_view(text).substr(0, line_length));
        const uint64_t entry_count = record.read_number();
        delayed_file.has_submit_times = record.read_flag();
        delayed_file.begin = line_length + 1;
        return entry_count;
    } catch (const CorruptionError&) {
        return std::nullopt;
    }
}

/// Sets `intact_end` and `intact_count` from the complete lines before the first zero byte.
void find_intact_lines(DelayedFile& delayed_file, uint64_t size) {
    uint64_t offset = delayed_file.intact_end = delayed_file.begin;
    bool is_zeroed = false;
    copy_all(delayed_file.file.make_range_source(offset, size), [&](std::string_view chunk) {
        if (is_zeroed) return;
        const std::string_view bytes = chunk.substr(0, chunk.find('\0'));
        is_zeroed = bytes.size() < chunk.size();
        delayed_file.intact_count += static_cast<uint64_t>(std::ranges::count(bytes, '\n'));
        if (bytes.contains('\n')) delayed_file.intact_end = offset + bytes.rfind('\n') + 1;
        offset += bytes.size();
    });
}

EnqueuePayload DelayedFile::make_intact_payload() const {
    return {.entry_count = intact_count,
            .write_lines = [this](const Sink& sink) { copy_all(file.make_range_source(begin, intact_end), sink); },
            .has_submit_times = has_submit_times};
}

DelayedFile open_delayed_file(const os::Directory& directory, const std::string& name) {
    DelayedFile delayed_file{.file = directory.open_file(name, os::OpenMode::read)};
    if (!delayed_file.file) return delayed_file;
    const uint64_t size = delayed_file.file.size();
    const std::optional<uint64_t> expected_count = read_delayed_header(delayed_file);
    find_intact_lines(delayed_file, size);
    // No version has stored a file without entries.
    if (delayed_file.intact_end < size || delayed_file.intact_count < expected_count.value_or(1)) {
        delayed_file.damage = fmt::format("{} is truncated or zeroed after {}{}", delayed_file.file.path(),
                                          format_count(delayed_file.intact_count, "delayed entry", "delayed entries"),
                                          expected_count ? fmt::format(", of {}", *expected_count) : "");
    }
    return delayed_file;
}

void encode_delayed_file(const EnqueuePayload& payload, const Sink& sink) {
    sink(encode_record(payload.entry_count, payload.has_submit_times));
    payload.write_lines(sink);
}

constexpr const char* delayed_directory_name = "delayed";
constexpr const char* delayed_temp_name = "delayed.new";

std::optional<os::Directory> open_delayed_directory(const QueueDirectory& queue) {
    return queue.has_state() ? queue.state().open_subdirectory(delayed_directory_name) : std::nullopt;
}

StringList list_all_delayed_files(const QueueDirectory& queue) {
    return list_delayed_files(queue, infinite_future, true);
}

Time parse_due_time(std::string_view name) {
    return Time{Duration{parse_number<int64_t>(consume_token(name, '-')).value_or(0)}};
}

void write_delayed_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const os::Directory& directory,
                        const std::string& name, const EnqueuePayload& payload) {
    queue_mutex.assert_held(queue.state());
    os::AtomicFile temp_file(queue.state(), delayed_temp_name, directory.file());
    os::AppendTransaction transaction(temp_file.file(), 0);
    encode_delayed_file(payload, transaction.make_sink());
    transaction.commit();
    temp_file.commit_by_rename(directory, name);
}

void remove_delayed_files(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                          const os::Directory& directory, const StringList& names) {
    queue_mutex.assert_held(queue.state());
    lower_min_size(queue, delayed_directory_name, names.size());
    for (const std::string& name : names) directory.remove_file(name);
    directory.sync();
}

/// Replaces the file `name` with `payload`, or removes it if that is empty.
void replace_delayed_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                          const os::Directory& directory, const std::string& name, const EnqueuePayload& payload) {
    if (payload.entry_count == 0) return remove_delayed_files(queue, queue_mutex, directory, {name});
    write_delayed_file(queue, queue_mutex, directory, name, payload);
}

/// Sets `.ctq/due` and the minimum size from the files that exist.
void update_delayed_bounds(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    queue_mutex.assert_held(queue.state());
    // A killed process may have added or removed a file without a sync.
    if (const auto directory = open_delayed_directory(queue)) directory->sync();
    const StringList names = list_all_delayed_files(queue);
    if (names.empty()) return queue.state().remove_file(due_file_name);
    os::write_file_atomically(queue.state(), due_file_name, encode_record(parse_due_time(names.front())));
    save_min_size(queue, delayed_directory_name, names.size());
}

uint64_t count_missing_files(const QueueDirectory& queue) {
    return find_missing_size(queue, delayed_directory_name, [&] { return list_all_delayed_files(queue).size(); });
}

std::string describe_missing_files(const QueueDirectory& queue, uint64_t file_count) {
    return fmt::format("{} missing from {}", format_count(file_count, "delayed enqueue is", "delayed enqueues are"),
                       queue.state().get_child_path(delayed_directory_name));
}

/// Appends `description` and the bytes of `remains` to the rejected list, and warns.
void reject_damage(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, const std::string& description,
                   const Source& remains) {
    append_to_list(queue, queue_mutex, SideList::rejected, [&](const Sink& write_to_list) {
        write_to_list(description + "\n");
        bool is_terminated = true;
        copy_all(remains, [&](std::string_view bytes) {
            write_to_list(bytes);
            is_terminated = bytes.ends_with('\n');
        });
        if (!is_terminated) write_to_list("\n");
    });
    queue.options().warn(fmt::format("{}; recorded that in the rejected list: ctq failed {} --rejected", description,
                                     quote_for_shell(queue.name())));
}

void reject_missing_files(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    const uint64_t file_count = count_missing_files(queue);
    if (file_count == 0) return;
    reject_damage(queue, queue_mutex, describe_missing_files(queue, file_count), make_string_source(""));
    lower_min_size(queue, delayed_directory_name, file_count);
}

/// Opens the file `name`, after reducing it to its intact lines if it is damaged. That removes a file that has none.
DelayedFile open_repaired_file(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                               const os::Directory& directory, const std::string& name) {
    DelayedFile delayed_file = open_delayed_file(directory, name);
    if (!delayed_file.damage) return delayed_file;
    reject_damage(queue, queue_mutex, *delayed_file.damage,
                  delayed_file.file.make_range_source(delayed_file.intact_end, delayed_file.file.size()));
    replace_delayed_file(queue, queue_mutex, directory, name, delayed_file.make_intact_payload());
    return open_delayed_file(directory, name);
}

bool scan_intact_lines(const DelayedFile& delayed_file, Time due_at, const BlockVisitor& visit_block) {
    const JobState job_state{.retry_at = due_at};
    EntryReader reader(delayed_file.file.make_range_source(delayed_file.begin, delayed_file.intact_end));
    for (Block block; reader.read_block(block); reader.finish_overlong_line(block)) {
        for (ScannedEntry& scanned_entry : block.entries) {
            scanned_entry.job_state = &job_state;
            scanned_entry.is_delayed = true;
            scanned_entry.enqueued_at = due_at;
        }
        if (!visit_block(block.entries)) return false;
    }
    return true;
}

/// Appends the lines of the files that are due at `now` to the queue, and returns those files' names.
StringList append_due_files(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber min_number,
                            Time now) {
    const auto directory = open_delayed_directory(queue);
    if (!directory) return {};
    StringList names;
    std::vector<EnqueuePayload> payloads;
    for (const std::string& name : list_delayed_files(queue, now, true)) {
        const DelayedFile delayed_file = open_repaired_file(queue, queue_mutex, *directory, name);
        if (!delayed_file.file) continue;
        // Each file is opened again for the copy, because there may be more files than descriptors.
        const auto copy_lines = [&directory, name, begin = delayed_file.begin,
                                 end = delayed_file.intact_end](const Sink& sink) {
            const os::File file = directory->open_file(name, os::OpenMode::read);
            copy_all(file.make_range_source(begin, end), sink);
        };
        names.push_back(name);
        payloads.push_back({.entry_count = delayed_file.intact_count,
                            .write_lines = copy_lines,
                            .due_at = parse_due_time(name),
                            .has_submit_times = delayed_file.has_submit_times});
    }
    if (!names.empty()) append_lines(queue, queue_mutex, queue.list_files(), min_number, payloads);
    return names;
}

/// Calls `operation`, and returns false if it fails for lack of disk space.
bool try_unless_disk_full(const std::function<void()>& operation) {
    try {
        operation();
        return true;
    } catch (const Error& error) {
        if (!error.is_out_of_space()) throw;
        return false;
    }
}

}  // namespace

Time read_next_due_time(const QueueDirectory& queue) {
    const os::File file = queue.open_state_file(due_file_name);
    if (!file) {
        const bool is_lost = !list_all_delayed_files(queue).empty() || read_min_size(queue, delayed_directory_name) > 0;
        return is_lost ? epoch : infinite_future;
    }
    try {
        return RecordReader(file.read_text()).read_time();
    } catch (const CorruptionError&) {
        return epoch;
    }
}

StringList list_delayed_files(const QueueDirectory& queue, Time now, bool select_due) {
    const auto directory = open_delayed_directory(queue);
    StringList names = directory ? directory->list_names() : StringList();
    std::erase_if(names, [&](const std::string& name) { return (parse_due_time(name) <= now) != select_due; });
    std::ranges::sort(names);
    return names;
}

std::map<std::string, uint64_t> list_delayed_file_sizes(const QueueDirectory& queue) {
    std::map<std::string, uint64_t> sizes;
    const auto directory = open_delayed_directory(queue);
    if (!directory) return sizes;
    for (const std::string& name : directory->list_names()) {
        if (const auto status = directory->get_status(name)) sizes[name] = status->size;
    }
    return sizes;
}

bool scan_delayed_file(const QueueDirectory& queue, const std::string& name, const BlockVisitor& visit_block) {
    const auto directory = open_delayed_directory(queue);
    const DelayedFile delayed_file = directory ? open_delayed_file(*directory, name) : DelayedFile();
    if (delayed_file.damage) queue.options().warn(*delayed_file.damage);
    return scan_intact_lines(delayed_file, parse_due_time(name), visit_block);
}

void add_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                         const EnqueuePayload& payload) {
    if (payload.entry_count == 0) return;
    if (payload.due_at < read_next_due_time(queue))
        os::write_file_atomically(queue.state(), due_file_name, encode_record(payload.due_at));
    // The nanosecond suffix sorts enqueues that have the same due time in call order.
    const std::string name = fmt::format("{:016}-{:020}", payload.due_at.value().time_since_epoch().count(),
                                         std::chrono::system_clock::now().time_since_epoch() / 1ns);
    const os::Directory directory = queue.state().create_subdirectory(delayed_directory_name);
    queue.state().sync();
    const uint64_t file_count = read_min_size(queue, delayed_directory_name);
    try {
        write_delayed_file(queue, queue_mutex, directory, name, payload);
    } catch (const Error&) {
        directory.remove_file(name);
        throw;
    }
    save_min_size(queue, delayed_directory_name, file_count + 1);
}

bool enqueue_due_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, FileNumber min_number) {
    const Time now = os::now();
    if (read_next_due_time(queue) > now) return false;
    StringList names;
    const auto append_due_entries = [&] {
        reject_missing_files(queue, queue_mutex);
        names = append_due_files(queue, queue_mutex, min_number, now);
    };
    // On a full disk the entries stay delayed, or the bound too low, so that recovery succeeds and the queue can drain.
    if (!try_unless_disk_full(append_due_entries)) return false;
    if (!names.empty()) remove_delayed_files(queue, queue_mutex, open_delayed_directory(queue).value(), names);
    try_unless_disk_full([&] { update_delayed_bounds(queue, queue_mutex); });
    return !names.empty();
}

void update_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const UpdateSelector& decide_update, const std::function<void()>& before_removal) {
    const auto directory = open_delayed_directory(queue);
    if (!directory) return;
    for (const std::string& name : list_all_delayed_files(queue)) {
        const DelayedFile delayed_file = open_repaired_file(queue, queue_mutex, *directory, name);
        os::Spool retained_entries;
        os::Spool due_entries;
        uint64_t entry_count = 0;
        scan_intact_lines(delayed_file, parse_due_time(name), [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& scanned_entry : block) {
                const PendingUpdate update = decide_update(scanned_entry);
                if (update == PendingUpdate::cancel) continue;
                os::Spool& spool = update == PendingUpdate::make_due ? due_entries : retained_entries;
                spool.add_line(scanned_entry.entry.line());
            }
            entry_count += block.size();
            return true;
        });
        if (retained_entries.line_count() == entry_count) continue;
        before_removal();
        EnqueuePayload due_payload = due_entries.make_payload();
        due_payload.due_at = os::now();
        add_delayed_entries(queue, queue_mutex, due_payload);
        EnqueuePayload payload = retained_entries.make_payload();
        payload.has_submit_times = delayed_file.has_submit_times;
        replace_delayed_file(queue, queue_mutex, *directory, name, payload);
    }
}

void find_delayed_problems(const QueueDirectory& queue, std::vector<StateProblem>& problems) {
    const auto add_problem = [&](std::string description) {
        problems.push_back({std::move(description), fmt::format("to keep what is intact: ctq release {} --stuck",
                                                                quote_for_shell(queue.name()))});
    };
    if (const uint64_t file_count = count_missing_files(queue)) add_problem(describe_missing_files(queue, file_count));
    const auto directory = open_delayed_directory(queue);
    if (!directory) return;
    const StringList names = list_all_delayed_files(queue);
    // The bound is read between two sightings of the file, so a concurrent change cannot have raised it.
    if (!names.empty() && read_next_due_time(queue) > parse_due_time(names.front()) &&
        directory->get_status(names.front())) {
        add_problem(fmt::format("{} is outdated, and hides entries that are due at {}",
                                queue.state().get_child_path(due_file_name),
                                format_timestamp(parse_due_time(names.front()))));
    }
    for (const std::string& name : names) {
        if (auto damage = open_delayed_file(*directory, name).damage) add_problem(std::move(*damage));
    }
}

void repair_delayed_entries(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex) {
    reject_missing_files(queue, queue_mutex);
    const auto directory = open_delayed_directory(queue);
    if (!directory) return;
    for (const std::string& name : list_all_delayed_files(queue))
        open_repaired_file(queue, queue_mutex, *directory, name);
    update_delayed_bounds(queue, queue_mutex);
}

}  // namespace ctq::files
