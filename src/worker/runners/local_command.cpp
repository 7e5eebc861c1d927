#include "worker/runners/local_command.hpp"

#include <fmt/ranges.h>

#include "os/identity.hpp"
#include "os/process_table.hpp"

namespace ctq::worker {
namespace {

/// Starts a shell that exits once all of `surviving_pids` have exited, because a barrier has only one owner process.
std::optional<ProcessId> start_barrier_owner(const std::vector<int64_t>& surviving_pids) {
    // Only ESRCH proves an exit: /proc may hide the process, and kill fails with EPERM for another account's.
    constexpr const char* script = R"sh(export LC_ALL=C; for pid; do
        until case $(kill -s 0 "$pid" 2>&1) in *"o such process"*) true ;; *) false ;; esac; do sleep 1; done; done)sh";
    StringList arguments{"sh", "-c", script, "ctq-keeper"};
    for (const int64_t pid : surviving_pids) arguments.push_back(std::to_string(pid));
    const os::File null_device = os::File::open_input("/dev/null");
    const int null_fd = null_device.descriptor();
    return os::identify_process(os::spawn_process({.program = "/bin/sh",
                                                   .arguments = arguments,
                                                   .stdin_fd = null_fd,
                                                   .stdout_fd = null_fd,
                                                   .stderr_fd = null_fd,
                                                   .creates_session = true}));
}

}  // namespace

LockHolder make_survivor_holder(const RunnerContext& context, const std::string& pids, const std::string& host_name) {
    return {HolderKind::unkillable_command, fmt::format("process {:.200} on {}", pids, host_name), context.store.now()};
}

void detach_barrier_for_survivors(const RunnerContext& context, const Run& run,
                                  const std::vector<int64_t>& surviving_pids) {
    LockHolder holder =
        make_survivor_holder(context, fmt::format("{}", fmt::join(surviving_pids, " ")), os::get_host_name());
    try {
        holder.owner = start_barrier_owner(surviving_pids);
    } catch (const Error&) {
        holder.owner = os::identify_process(surviving_pids.front());
    }
    context.warn(fmt::format("{}: cannot terminate {}, so the object stays barred until it exits",
                             run.format_description(), holder.description));
    if (holder.owner) run.barrier_guard->detach_from_process(holder);
}

void apply_task_settings(const RunnerContext& context, const Task& task, os::SpawnOptions& spawn_options) {
    spawn_options.program = task.program;
    spawn_options.working_directory = task.working_directory;
    for (const StringList* variables : {&context.environment, &task.environment})
        spawn_options.environment.insert(spawn_options.environment.end(), variables->begin(), variables->end());
}

void start_local_command(const RunnerContext& context, Run& run, ChildSpec spec, const std::string& marker_argument) {
    apply_task_settings(context, *run.task, spec.spawn_options);
    for (Sink* sink : {&spec.on_stdout, &spec.on_stderr}) {
        if (!*sink) continue;
        *sink = [&run, next_sink = std::move(*sink)](std::string_view bytes) {
            run.output_tail->append(bytes);
            next_sink(bytes);
        };
    }
    spec.spawn_options.inherited_fds.push_back(run.barrier_guard->get_liveness_fd());
    for (const auto& slot : run.slot_guards) spec.spawn_options.inherited_fds.push_back(slot->get_liveness_fd());
    spec.timeout = run.task->timeout;
    spec.on_exit = [&context, &run, marker_argument, on_exit = std::move(spec.on_exit)](CommandResult result) {
        std::vector<int64_t> surviving_pids = result.surviving_pids;
        if (!marker_argument.empty() &&
            (result.exit_code != 0 || result.is_terminated || !result.termination_reason.empty())) {
            for (const int64_t pid : os::find_processes_by_argument(marker_argument)) surviving_pids.push_back(pid);
        }
        on_exit(std::move(result));
        if (!surviving_pids.empty()) detach_barrier_for_survivors(context, run, surviving_pids);
    };

    const pid_t session_id = context.supervisor.start_child(std::move(spec));
    register_local_process(context, run, session_id, os::get_boot_ticks());
}

void register_local_process(const RunnerContext& context, Run& run, pid_t session_id, int64_t start_ticks) {
    run.pid = session_id;
    run.start_ticks = start_ticks;
    run.stop_command = [&context, session_id] {
        context.supervisor.with_child(session_id, &ChildProcess::request_stop);
    };
    try {
        run.barrier_guard->record_command_session(session_id, run.task->is_persistent);
        for (const auto& slot : run.slot_guards) slot->record_command_session(session_id, run.task->is_persistent);
    } catch (const Error& error) {
        // The command is already running, and a liveness lock that it inherited still holds the barrier.
        context.warn(error.what());
    }
}

}  // namespace ctq::worker
