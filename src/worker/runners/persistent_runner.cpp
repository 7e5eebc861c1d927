#include "worker/runners/persistent_runner.hpp"

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <map>
#include <utility>

#include "os/file_version.hpp"
#include "os/process_table.hpp"
#include "worker/runners/persistent_pool.hpp"

namespace ctq::worker {
namespace {

/// Each task and queue has its own processes, so the idle ones can outnumber the worker's slots.
constexpr size_t max_idle_processes = 32;

/// The minimum interval between two checks of a process's program files, so that fast tasks make few system calls.
constexpr Duration program_check_interval = 5ms;

/// Returns the version of the program of `spawn_options` and of its script, by path.
std::map<std::string, os::FileVersion> get_program_versions(const os::SpawnOptions& spawn_options) {
    namespace fs = boost::filesystem;
    std::map<std::string, os::FileVersion> versions{
        {spawn_options.program, os::get_file_version(spawn_options.program)}};
    if (const auto script = find_script_argument(spawn_options.arguments)) {
        const fs::path script_path(*script);
        const std::string path =
            (script_path.is_absolute() ? script_path : spawn_options.working_directory / script_path).string();
        versions[path] = os::get_file_version(path);
    }
    return versions;
}

/// The pipes to a child process of this worker.
class PipeTransport final : public PersistentTransport {
public:
    /// Throws if the program of `spec` cannot be started.
    PipeTransport(const RunnerContext& context, ChildSpec spec)
        : context_(context),
          program_versions_(get_program_versions(spec.spawn_options)),
          pid_(context.supervisor.start_child(std::move(spec))),
          start_ticks_(os::get_boot_ticks()) {}

    void begin_run(Run& run) override {
        // The barrier names the process before the process sees an object, so it stays held if this worker dies.
        register_local_process(context_, run, pid_, start_ticks_);
        run.is_started = true;
    }

    void send_requests(std::string_view request_lines, Duration timeout) override {
        context_.supervisor.with_child(pid_, [&](ChildProcess& child) {
            child.set_timeout(timeout);
            child.write_stdin(request_lines);
        });
    }

    void end_run() override {
        context_.supervisor.with_child(pid_, [](ChildProcess& child) { child.set_timeout(0ms); });
    }

    bool is_running() const override { return context_.supervisor.is_child_running(pid_); }

    bool is_input_consumed() const override {
        bool is_consumed = true;
        context_.supervisor.with_child(pid_, [&](ChildProcess& child) { is_consumed = child.is_input_consumed(); });
        return is_consumed;
    }

    bool has_program_changed() override {
        const auto now = os::SteadyClock::now();
        if (now < next_program_check_at_) return false;
        next_program_check_at_ = now + program_check_interval;
        return std::ranges::any_of(program_versions_,
                                   [](const auto& item) { return os::get_file_version(item.first) != item.second; });
    }

    void close_input(std::optional<Duration> timeout) override {
        context_.supervisor.with_child(pid_, [&](ChildProcess& child) {
            child.close_stdin();
            if (timeout) child.set_timeout(std::max(*timeout, context_.config.timings.termination_grace));
        });
    }

    void request_stop() override { context_.supervisor.with_child(pid_, &ChildProcess::request_stop); }

private:
    const RunnerContext& context_;
    /// Read before the process starts, so that a concurrent change is never missed.
    std::map<std::string, os::FileVersion> program_versions_;
    os::SteadyClock::time_point next_program_check_at_;
    pid_t pid_;
    int64_t start_ticks_;
};

class PersistentRunner final : public Runner {
public:
    explicit PersistentRunner(const RunnerContext& context)
        : context_(context), pool_(context.warn, context.echo_output, max_idle_processes) {}

    bool has_capacity(const Task& task, const BatchKey& /*key*/) const override {
        return pool_.backoff().can_start(task);
    }

    size_t get_group_size(const Task& task, const BatchKey& key) const override {
        return pool_.get_group_size(task, key.task);
    }

    size_t assign_run(Run& run) override { return run.jobs.size(); }

    void start_run(Run& run) override {
        PersistentProcess* process = pool_.find_process(run);
        try {
            if (process == nullptr) process = &start_process(run);
        } catch (const Error& error) {
            if (error.is_resource_exhausted()) throw;
            pool_.backoff().record_failure(*run.task, error.what());
            return run.complete({JobResult()});
        }
        process->start_run(run);
    }

    bool confirm_answers() override { return pool_.confirm_answers(); }
    void begin_shutdown() override { pool_.begin_shutdown(); }
    bool has_processes() const override { return pool_.has_processes(); }
    WaitStatus poll_timers(Time store_time) override { return pool_.poll_timers(store_time); }

private:
    PersistentProcess& start_process(const Run& run) {
        return pool_.start_process(run, [&](PersistentProcess& process) {
            ChildSpec spec{
                .spawn_options = {.arguments = run.task->command.expand_arguments(run.get_values(), run.jobs),
                                  .environment = make_persistent_environment(run)},
                .on_stdout = [&process](std::string_view bytes) { process.on_stdout(bytes); },
                .on_stderr = [&process](std::string_view bytes) { process.on_stderr(bytes); },
                .on_exit = [this, &process](CommandResult result) { on_process_exit(process, std::move(result)); },
                .is_persistent = true};
            apply_task_settings(context_, *run.task, spec.spawn_options);
            return std::make_unique<PipeTransport>(context_, std::move(spec));
        });
    }

    void on_process_exit(PersistentProcess& process, CommandResult result) {
        const Run* run = process.get_current_run();
        const std::vector<int64_t> surviving_pids = result.surviving_pids;
        pool_.remove_process(process, std::move(result));
        if (run != nullptr && !surviving_pids.empty()) detach_barrier_for_survivors(context_, *run, surviving_pids);
    }

    const RunnerContext& context_;
    PersistentPool pool_;
};

}  // namespace

std::unique_ptr<Runner> make_persistent_runner(const RunnerContext& context) {
    return std::make_unique<PersistentRunner>(context);
}

}  // namespace ctq::worker
