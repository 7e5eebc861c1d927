#include "store/files/side_files.hpp"

#include <cassert>
#include <expected>

#include "coordination/lock_holder.hpp"
#include "history/event.hpp"
#include "util/lines.hpp"
#include "util/record.hpp"

namespace ctq::files {
namespace {

constexpr const char* tickets_file_name = "tickets";

template <class Visitor>
void read_records(const QueueDirectory& queue, const std::string& name, Visitor visit_record) {
    const os::File file = queue.open_state_file(name);
    const std::string text = file ? file.read_text() : "";
    try {
        for (std::string_view remaining_text = text; !remaining_text.empty();)
            visit_record(RecordReader(consume_token(remaining_text, '\n')));
    } catch (const CorruptionError& error) {
        queue.options().warn(fmt::format("{}; the rest of the file is ignored, and no entry is lost",
                                         error.add_location(file.path()).what()));
    }
}

void assert_list_locked(const QueueDirectory& queue, const MutexGuard& mutex, [[maybe_unused]] SideList list) {
    mutex.assert_held(queue.state());
    assert(mutex.kind() == (list == SideList::failed ? MutexKind::failed_list : MutexKind::queue));
}

void remove_state_file(const QueueDirectory& queue, const std::string& name) {
    queue.state().remove_file(name);
    queue.state().sync();
}

struct ListFile {
    /// Closed if the list does not exist.
    os::File file;
    /// The end of the last complete line.
    uint64_t end_offset = 0;
    /// If stored records are missing after `end_offset`, a line that says so.
    std::string loss_line;
};

ListFile open_list_file(const QueueDirectory& queue, SideList list, os::OpenMode mode) {
    const std::string name = get_list_file_name(list);
    ListFile list_file;
    const auto open_and_measure = [&] {
        list_file.file = queue.open_state_file(name, mode);
        list_file.end_offset = list_file.file ? list_file.file.find_last_line_end("\n", list_file.file.size()) : 0;
        return list_file.end_offset;
    };
    if (list != SideList::failed) {
        open_and_measure();
    } else if (const uint64_t missing_bytes = find_missing_size(queue, name, open_and_measure)) {
        list_file.loss_line = fmt::format(
            "{} bytes of the failed list were lost: its file was deleted, zeroed or truncated\n", missing_bytes);
    }
    return list_file;
}

/// Returns the stored deadline of the pause, if there is one, or else a description of the damage.
std::expected<std::optional<Time>, std::string> load_pause_deadline(const QueueDirectory& queue) {
    os::File file;
    const auto open_and_count = [&] {
        file = queue.open_state_file(pause_file_name);
        return file ? uint64_t{1} : uint64_t{0};
    };
    if (find_missing_size(queue, pause_file_name, open_and_count) > 0)
        return std::unexpected(fmt::format("{} is missing", queue.state().get_child_path(pause_file_name)));
    if (!file) return std::nullopt;
    try {
        return RecordReader(file.read_text()).read_time();
    } catch (const CorruptionError& error) {
        return std::unexpected(error.add_location(file.path()).what());
    }
}

std::string describe_pause_remedy(const QueueDirectory& queue) {
    return fmt::format("the queue stays paused until: ctq resume {}", quote_for_shell(queue.name()));
}

std::string get_size_file_name(const std::string& name) {
    return name + ".size";
}

/// The record has a fixed length, so that it can be overwritten in place.
std::string encode_min_size(uint64_t size) {
    return encode_record(fmt::format("{:020}", size));
}

}  // namespace

RetiredTickets read_retired_tickets(const QueueDirectory& queue) {
    RetiredTickets retired_tickets;
    read_records(queue, tickets_file_name, [&](RecordReader record) {
        auto& numbers =
            record.read_text() == "lapsed" ? retired_tickets.expired_tickets : retired_tickets.empty_tickets;
        numbers.push_back(record.read_number<int64_t>());
    });
    return retired_tickets;
}

bool update_retired_tickets(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex,
                            const std::function<bool(RetiredTickets&)>& update_tickets) {
    queue_mutex.assert_held(queue.state());
    RetiredTickets retired_tickets = read_retired_tickets(queue);
    if (!update_tickets(retired_tickets)) return false;
    std::string text;
    for (const int64_t number : retired_tickets.expired_tickets) append_record(text, "lapsed", number);
    for (const int64_t number : retired_tickets.empty_tickets) append_record(text, "empty", number);
    if (text.empty()) {
        remove_state_file(queue, tickets_file_name);
    } else {
        os::write_file_atomically(queue.state(), tickets_file_name, text);
    }
    return true;
}

std::optional<Time> read_pause_deadline(const QueueDirectory& queue) {
    const auto deadline = load_pause_deadline(queue);
    if (deadline) return *deadline;
    queue.options().warn(fmt::format("{}; {}", deadline.error(), describe_pause_remedy(queue)));
    return infinite_future;
}

void write_pause_deadline(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, std::optional<Time> until) {
    queue_mutex.assert_held(queue.state());
    if (!until) {
        lower_min_size(queue, pause_file_name);
        return remove_state_file(queue, pause_file_name);
    }
    os::write_file_atomically(queue.state(), pause_file_name, encode_record(until));
    save_min_size(queue, pause_file_name, 1);
}

MutexGuard lock_list(const QueueDirectory& queue, SideList list) {
    if (list == SideList::failed) return queue.state().lock_failed_list();
    return queue.state().lock_queue();
}

std::string get_list_file_name(SideList list) {
    return list == SideList::failed ? "failed" : "rejected";
}

Source read_list(const QueueDirectory& queue, SideList list, uint64_t offset) {
    const auto list_file = std::make_shared<ListFile>(open_list_file(queue, list, os::OpenMode::read));
    const uint64_t begin = std::min(offset, list_file->end_offset);
    const std::string_view loss_line = list_file->loss_line;
    return [list_file, stored_lines = list_file->file.make_range_source(begin, list_file->end_offset),
            loss_source = make_string_source(loss_line.substr(std::min(offset - begin, loss_line.size())))](
               std::span<char> buffer) {
        const size_t byte_count = stored_lines(buffer);
        return byte_count > 0 ? byte_count : loss_source(buffer);
    };
}

void append_to_list(const QueueDirectory& queue, const MutexGuard& mutex, SideList list,
                    const std::function<void(const Sink&)>& write_lines) {
    assert_list_locked(queue, mutex, list);
    auto [file, end_offset, loss_line] = open_list_file(queue, list, os::OpenMode::write);
    if (!file) file = os::write_file_atomically(queue.state(), get_list_file_name(list), "");
    // A killed process may have left a partial line.
    if (end_offset < file.size()) file.truncate(end_offset);
    queue.state().sync();
    os::AppendTransaction transaction(file, end_offset);
    transaction.write(loss_line);
    write_lines(transaction.make_sink());
    transaction.commit();
    if (list == SideList::failed) save_min_size(queue, get_list_file_name(list), file.size());
}

void rewrite_list_file(const QueueDirectory& queue, const MutexGuard& mutex, SideList list,
                       const ListRewriter& edit_entries, const Sink& record_events,
                       const std::function<void(const EnqueuePayload&)>& enqueue_payload) {
    assert_list_locked(queue, mutex, list);
    const std::string name = get_list_file_name(list);
    const ListFile old_list = open_list_file(queue, list, os::OpenMode::read);
    // A rewrite may add failures, but no rejected lines.
    if (list == SideList::rejected && !old_list.file) return;
    const os::File& permission_source = old_list.file ? old_list.file : queue.state().file();

    // The temporary file is created on the first write, so a list can be emptied on a full disk.
    std::optional<os::AtomicFile> temp_file;
    std::optional<os::AppendTransaction> transaction;
    const auto write_retained = [&](std::string_view bytes) {
        if (!temp_file)
            transaction.emplace(temp_file.emplace(queue.state(), name + ".new", permission_source).file(), 0);
        transaction->write(bytes);
    };
    const EnqueuePayload payload = edit_entries(read_list(queue, list), write_retained, record_events);
    if (transaction) transaction->commit();
    if (enqueue_payload) enqueue_payload(payload);
    if (list == SideList::failed) lower_min_size(queue, name);
    if (!temp_file) return remove_state_file(queue, name);
    const os::File new_file = temp_file->commit_by_rename(queue.state(), name);
    if (list == SideList::failed) save_min_size(queue, name, new_file.size());
}

void find_side_file_problems(const QueueDirectory& queue, std::vector<StateProblem>& problems) {
    if (const auto deadline = load_pause_deadline(queue); !deadline)
        problems.push_back({deadline.error(), describe_pause_remedy(queue)});
    if (std::string loss_line = open_list_file(queue, SideList::failed, os::OpenMode::read).loss_line;
        !loss_line.empty()) {
        loss_line.pop_back();
        problems.push_back(
            {std::move(loss_line),
             fmt::format("to find the failures: ctq log {0}; to empty the list: ctq cancel {0} --failed --all",
                         quote_for_shell(queue.name()))});
    }
}

uint64_t read_min_size(const QueueDirectory& queue, const std::string& name) {
    const os::File file = queue.open_state_file(get_size_file_name(name));
    try {
        return file ? RecordReader(file.read_text(0, encode_min_size(0).size())).read_number() : 0;
    } catch (const CorruptionError&) {
        return 0;
    }
}

void save_min_size(const QueueDirectory& queue, const std::string& name, uint64_t size) {
    try {
        queue.state().open_or_create_file(get_size_file_name(name)).write_at(0, encode_min_size(size));
    } catch (const Error& error) {
        queue.options().warn(error.what());
    }
}

void lower_min_size(const QueueDirectory& queue, const std::string& name, uint64_t amount) {
    const uint64_t size = read_min_size(queue, name);
    if (size <= amount) {
        queue.state().remove_file(get_size_file_name(name));
        return queue.state().sync();
    }
    const os::File file = queue.state().open_or_create_file(get_size_file_name(name));
    file.write_at(0, encode_min_size(size - amount));
    file.sync();
}

uint64_t find_missing_size(const QueueDirectory& queue, const std::string& name,
                           const std::function<uint64_t()>& measure_size) {
    // A writer may lower the bound and shrink the file between the two reads, so a loss must be seen repeatedly.
    constexpr int confirmation_count = 4;
    uint64_t missing_size = 0;
    for (int round = 0; round < confirmation_count; ++round) {
        const uint64_t min_size = read_min_size(queue, name);
        const uint64_t size = measure_size();
        if (size >= min_size) return 0;
        missing_size = min_size - size;
    }
    return missing_size;
}

}  // namespace ctq::files
