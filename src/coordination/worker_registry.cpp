#include "coordination/worker_registry.hpp"

#include <algorithm>
#include <cassert>

#include "ctq/entry.hpp"
#include "history/event.hpp"
#include "os/identity.hpp"
#include "os/process_table.hpp"
#include "os/system.hpp"
#include "util/record.hpp"

namespace ctq {
namespace {

/// One worker's value in `KeySpace::running`.
struct CommandList {
    std::string worker_id;
    std::string encoded_list;
    /// All commands if the worker is alive, otherwise only the orphans.
    std::vector<RunningCommand> active_commands;
};

/// Returns a record for `worker` followed by one for each command, or "" if `commands` is empty.
std::string encode_commands(const LockHolder& worker, const std::vector<const RunningCommand*>& commands) {
    if (commands.empty()) return "";
    std::string encoded_list = encode_record(worker);
    for (const RunningCommand* command : commands) {
        RecordWriter record;
        record << command->queue << command->task << command->started_at << command->pid << command->start_ticks
               << command->server << command->is_persistent << command->has_ended << command->output.text
               << command->output.total_bytes << command->run_id;
        for (const std::string& line : command->entries) record << line;
        record.append_to(encoded_list);
    }
    return encoded_list;
}

/// Reads the remaining fields of `record`. A number is a run id, and any other field is an entry's line.
void read_runs_and_entries(RecordReader& record, const std::function<void(uint64_t)>& add_run_id,
                           const std::function<void(std::string)>& add_line) {
    while (!record.is_at_end()) {
        std::string field = record.read_text();
        if (const auto run_id = parse_number<uint64_t>(field)) {
            add_run_id(*run_id);
        } else {
            add_line(std::move(field));
        }
    }
}

RunningCommand decode_command(RecordReader record) {
    RunningCommand command{.queue = record.read_text(),
                           .task = record.read_text(),
                           .started_at = record.read_time(),
                           .pid = record.read_number<int64_t>(),
                           .start_ticks = record.read_number<int64_t>(),
                           .server = record.read_text(),
                           .is_persistent = record.read_flag(),
                           .has_ended = record.read_flag(),
                           .output = {record.read_text(), record.read_number()}};
    read_runs_and_entries(
        record, [&](uint64_t run_id) { command.run_id = run_id; },
        [&](std::string line) { command.entries.push_back(std::move(line)); });
    return command;
}

/// Returns true if `worker` started `command` on this machine, and some of its processes still exist.
bool has_local_processes(const RunningCommand& command, const LockHolder& worker, os::ProcessTable& processes) {
    return !command.has_ended && command.start_ticks != 0 && worker.owner && os::is_local(*worker.owner) &&
           !processes.find_tree({command.pid, command.start_ticks}).empty();
}

std::vector<RunningCommand> decode_active_commands(const std::string& worker_id, std::string_view encoded_list,
                                                   bool is_worker_alive, os::ProcessTable& processes) {
    try {
        const LockHolder worker = RecordReader(consume_token(encoded_list, '\n')).read_holder();
        std::vector<RunningCommand> commands;
        while (!encoded_list.empty()) {
            RunningCommand command = decode_command(RecordReader(consume_token(encoded_list, '\n')));
            command.is_orphan = !is_worker_alive && has_local_processes(command, worker, processes);
            if (is_worker_alive || command.is_orphan) commands.push_back(std::move(command));
        }
        return commands;
    } catch (const CorruptionError& error) {
        throw error.add_location(fmt::format("the running commands of worker {}", quote(worker_id)));
    }
}

std::vector<CommandList> read_command_lists(Coordinator& coordinator) {
    // A worker acquires its barrier before it publishes. With the lists read before the barriers, a list without a
    // barrier is therefore that of a dead worker, never that of one which is just starting.
    auto encoded_lists = coordinator.get_shared_state().read_all_values(KeySpace::running);
    if (encoded_lists.empty()) return {};
    std::set<std::string> live_worker_ids;
    for (const Barrier& barrier : coordinator.list_barriers()) {
        if (barrier.key.kind == BarrierKey::Kind::worker) live_worker_ids.insert(barrier.key.name);
    }
    os::ProcessTable processes;
    std::vector<CommandList> command_lists;
    for (auto& [worker_id, encoded_list] : encoded_lists) {
        auto commands = decode_active_commands(worker_id, encoded_list, live_worker_ids.contains(worker_id), processes);
        command_lists.push_back({worker_id, std::move(encoded_list), std::move(commands)});
    }
    return command_lists;
}

std::string encode_kill_request(const KillRequest& request) {
    RecordWriter record;
    record << request.queue << request.id << request.retry << request.account << request.comment;
    for (const uint64_t run_id : request.run_ids) record << run_id;
    for (const std::string& line : request.entries) record << line;
    std::string encoded_request;
    record.append_to(encoded_request);
    return encoded_request;
}

KillRequest decode_kill_request(const std::string& request_id, std::string_view encoded_request) {
    try {
        RecordReader record(encoded_request);
        KillRequest request{record.read_text(), record.read_number(), record.read_flag(), record.read_text(),
                            record.read_text()};
        read_runs_and_entries(
            record, [&](uint64_t run_id) { request.run_ids.insert(run_id); },
            [&](std::string line) { request.entries.insert(std::move(line)); });
        return request;
    } catch (const CorruptionError& error) {
        throw error.add_location(fmt::format("kill request {}", quote(request_id)));
    }
}

/// Deletes the command lists of dead workers that have no orphans, and the kill requests whose runs have ended. Each
/// deletion is a compare-and-swap, so a value that has changed since it was read is kept.
void delete_stale_values(Coordinator& coordinator) {
    SharedState& shared_state = coordinator.get_shared_state();
    // A request names only runs that were published before it, so it is read before the lists.
    const auto encoded_requests = shared_state.read_all_values(KeySpace::kill);
    std::set<uint64_t> published_run_ids;
    for (const auto& [worker_id, encoded_list, active_commands] : read_command_lists(coordinator)) {
        for (const RunningCommand& command : active_commands) published_run_ids.insert(command.run_id);
        if (active_commands.empty()) shared_state.compare_and_swap(KeySpace::running, worker_id, encoded_list, "");
    }
    const auto is_published = [&](uint64_t run_id) { return published_run_ids.contains(run_id); };
    for (const auto& [request_id, encoded_request] : encoded_requests) {
        if (std::ranges::none_of(decode_kill_request(request_id, encoded_request).run_ids, is_published))
            shared_state.compare_and_swap(KeySpace::kill, request_id, encoded_request, "");
    }
}

}  // namespace

void OutputTail::append(std::string_view bytes) {
    total_bytes += bytes.size();
    text += bytes.substr(bytes.size() - std::min(bytes.size(), max_bytes));
    text.erase(0, text.size() - std::min(text.size(), max_bytes));
}

std::string RunningCommand::describe_objects() const {
    assert(!entries.empty());
    const std::string_view first_object = Entry(entries.front()).object();
    return entries.size() == 1 ? std::string(first_object)
                               : fmt::format("{} and {} more", first_object, entries.size() - 1);
}

std::vector<RunningCommand> WorkerRegistry::list_running_commands() const {
    std::vector<RunningCommand> commands;
    for (CommandList& command_list : read_command_lists(coordinator_))
        std::ranges::move(command_list.active_commands, std::back_inserter(commands));
    std::ranges::stable_sort(commands, {}, &RunningCommand::started_at);
    return commands;
}

std::vector<KillRequest> WorkerRegistry::list_kill_requests() const {
    std::vector<KillRequest> requests;
    for (const auto& [request_id, encoded_request] : coordinator_.get_shared_state().read_all_values(KeySpace::kill))
        requests.push_back(decode_kill_request(request_id, encoded_request));
    return requests;
}

bool WorkerRegistry::submit_kill_request(const KillRequest& request) {
    return coordinator_.get_shared_state().compare_and_swap(KeySpace::kill, format_id(request.id), "",
                                                            encode_kill_request(request));
}

void WorkerRegistry::withdraw_kill_request(const KillRequest& request) {
    coordinator_.get_shared_state().compare_and_swap(KeySpace::kill, format_id(request.id),
                                                     encode_kill_request(request), "");
}

WorkerRegistration::WorkerRegistration(Coordinator& coordinator, LockHolder worker)
    : coordinator_(coordinator), worker_(std::move(worker)), worker_id_(format_id(os::generate_random_number() | 1)) {
    assert(worker_.is_process_scoped);
}

WorkerRegistration::~WorkerRegistration() {
    try {
        if (published_bytes_ > 0) write_command_list("");
    } catch (const std::exception&) {
        // The list is now stale, and the next worker that registers deletes it.
        return;
    }
}

bool WorkerRegistration::publish_commands(const std::vector<const RunningCommand*>& commands, Time now) {
    if (!liveness_guard_) {
        worker_.acquired_at = now;
        liveness_guard_ = coordinator_.acquire_barrier({worker_id_, BarrierKey::Kind::worker}, worker_);
        delete_stale_values(coordinator_);
    }
    return write_command_list(encode_commands(worker_, commands));
}

bool WorkerRegistration::write_command_list(std::string_view encoded_list) {
    assert(liveness_guard_);
    SharedState& shared_state = coordinator_.get_shared_state();
    const std::string old_list = shared_state.read_value(KeySpace::running, worker_id_);
    const bool is_written = shared_state.compare_and_swap(KeySpace::running, worker_id_, old_list, encoded_list);
    published_bytes_ = encoded_list.size();
    return is_written;
}

}  // namespace ctq
