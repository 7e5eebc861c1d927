#include <algorithm>
#include <csignal>
#include <map>

#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "cli/selection.hpp"
#include "coordination/worker_registry.hpp"
#include "history/reader.hpp"
#include "os/process.hpp"
#include "os/system.hpp"

namespace ctq::cli {
namespace {

using LineSet = std::set<std::string, std::less<>>;

LineSet find_running_lines(QueueInspector& store, const std::string& queue,
                           const std::function<bool(const Entry&)>& is_selected) {
    LineSet lines;
    store.scan_pending(
        queue,
        [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& pending : block) {
                if (pending.is_running && is_selected(pending.entry)) lines.emplace(pending.entry.line());
            }
            return true;
        },
        ignore);
    return lines;
}

/// Kills the commands that live workers run for some entries of one queue, and tracks what becomes of each entry.
class RunKiller {
public:
    enum class Result {
        /// The worker has recorded the outcome `killed`.
        killed,
        /// The entry stopped running by itself.
        ended,
        /// Nothing shows that the command has ended.
        unconfirmed,
    };

    RunKiller(Context& context, std::string queue, bool should_retry)
        : context_(context), store_(context.get_store()), queue_(std::move(queue)), should_retry_(should_retry) {}

    /// Returns the result for each of `lines`. An entry may start its next task or attempt before the worker reads a
    /// request, so each further request names the new runs of the entries that are not killed yet.
    std::map<std::string, Result, std::less<>> kill_entries(LineSet lines) {
        constexpr int max_request_count = 10;
        for (const std::string& line : lines) results_[line] = Result::ended;
        for (int request_count = 0; !lines.empty(); ++request_count) {
            const KillRequest request = make_request(lines);
            if (request.entries.empty()) break;
            for (const std::string& line : request.entries) results_[line] = Result::unconfirmed;
            if (request_count == max_request_count) break;
            execute_request(request);
            std::erase_if(lines, [&](const std::string& line) { return results_.at(line) == Result::killed; });
        }
        find_surviving_commands();
        return std::move(results_);
    }

private:
    /// Waits until every running entry among `lines` is in a published command, and no run in `awaited_run_ids` is
    /// still running one. Returns the id of the run of each entry that a live worker is then running.
    std::map<std::string, uint64_t> wait_for_workers(const LineSet& lines, const std::set<uint64_t>& awaited_run_ids) {
        // Allows for the SIGTERM grace period, and for a remote command's exit to be confirmed.
        const Timings& timings = context_.config().timings;
        const auto deadline = os::SteadyClock::now() + 2 * timings.termination_grace + 2 * timings.lock_wait_timeout;
        for (;; os::sleep_for(30ms)) {
            LineSet unpublished_lines =
                find_running_lines(store_, queue_, [&](const Entry& entry) { return lines.contains(entry.line()); });
            std::map<std::string, uint64_t> run_ids;
            bool has_awaited_run = false;
            for (const RunningCommand& command : WorkerRegistry(store_).list_running_commands()) {
                if (command.queue != queue_ || command.has_ended) continue;
                const bool is_awaited = !command.is_orphan && awaited_run_ids.contains(command.run_id);
                for (const std::string& line : command.entries) {
                    has_awaited_run |= is_awaited && lines.contains(line);
                    if (unpublished_lines.erase(line) > 0 && !command.is_orphan) run_ids[line] = command.run_id;
                }
            }
            if (unpublished_lines.empty() && !has_awaited_run) return run_ids;
            if (os::SteadyClock::now() > deadline) {
                throw_error(ErrorKind::timeout,
                            "timed out waiting for the worker to kill {} of queue {}; it may be suspended{}",
                            format_entry_count(lines.size()), quote(queue_),
                            awaited_run_ids.empty() ? "" : ", and will apply the request when it resumes");
            }
        }
    }

    KillRequest make_request(const LineSet& lines) {
        KillRequest request{.queue = queue_,
                            .id = os::generate_random_number() | 1,
                            .retry = should_retry_,
                            .account = os::get_account_name(),
                            .comment = get_action_comment().value_or("")};
        for (const auto& [line, run_id] : wait_for_workers(lines, {})) {
            request.entries.insert(line);
            request.run_ids.insert(run_id);
        }
        return request;
    }

    /// On a timeout the request stays stored, so that a suspended worker still applies it.
    void execute_request(const KillRequest& request) {
        WorkerRegistry registry(store_);
        if (!registry.submit_kill_request(request))
            throw_error(ErrorKind::contention, "cannot store the kill request for queue {}: concurrent update; retry",
                        quote(queue_));
        wait_for_workers(request.entries, request.run_ids);
        registry.withdraw_kill_request(request);
        read_results(request);
    }

    /// Finds the outcomes of the runs of `request` at the end of the history.
    void read_results(const KillRequest& request) {
        // The outcomes are at most seconds old, so they are in the last segments.
        constexpr int max_segment_count = 4;
        history::Reader reader(store_, queue_, {}, ignore);
        LineSet unresolved_lines = request.entries;
        for (int segment_count = 0;
             segment_count < max_segment_count && !unresolved_lines.empty() && reader.load_previous_segment();
             ++segment_count) {
            while (const Event* event = reader.read_next_in_segment()) {
                if (!request.run_ids.contains(event->run_id)) continue;
                const std::string line(event->entry.line());
                if (unresolved_lines.erase(line) == 0) continue;
                results_[line] = event->outcome == Outcome::killed ? Result::killed : Result::ended;
            }
        }
    }

    /// A worker leaves a barrier on the object of a command that survived SIGKILL, or whose server it lost.
    void find_surviving_commands() {
        LineSet barred_objects;
        for (const Barrier& barrier : store_.list_barriers()) {
            // With `should_retry_`, a leased barrier may belong to the entry's next run.
            const bool is_leased =
                barrier.holder.kind == HolderKind::worker && barrier.state == HolderState::leased && !should_retry_;
            if (barrier.key.kind == BarrierKey::Kind::object &&
                (is_leased || barrier.holder.kind == HolderKind::unkillable_command))
                barred_objects.insert(barrier.key.name);
        }
        for (auto& [line, result] : results_) {
            if (result == Result::killed && barred_objects.contains(Entry(line).object())) result = Result::unconfirmed;
        }
    }

    Context& context_;
    Store& store_;
    std::string queue_;
    bool should_retry_;
    std::map<std::string, Result, std::less<>> results_;
};

/// A command whose worker has died.
struct Orphan {
    RunningCommand command;
    os::ProcessTreeSelector selector;
};

/// Updates the known processes of all `orphans` from one scan of /proc. Returns true if any process remains.
bool rescan_orphans(std::vector<Orphan>& orphans) {
    os::ProcessTable processes;
    bool has_processes = false;
    for (auto& [command, selector] : orphans) {
        selector.known_processes = processes.find_tree(selector);
        has_processes |= !selector.known_processes.empty();
    }
    return has_processes;
}

class KillCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_flag("--all", select_all_, "Kill every command that is running for this queue.");
        options.add_flag("--retry", should_retry_,
                         "Leave the entry in the queue, to be run again. This does not count as an attempt.");
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_single_queue();
        if (select_all_ != selection_.empty())
            throw_error(ErrorKind::usage, "expected either --all or at least one of {}", selection_option_names);
        selection_.load_objects();
        const std::string& queue = arguments.operands[0];
        context.check_queue(queue);

        LineSet lines = find_running_lines(context.get_store(), queue,
                                           [this](const Entry& entry) { return selection_.select_entry(entry); });
        auto results = RunKiller(context, queue, should_retry_).kill_entries(std::move(lines));
        for (const std::string& line : kill_orphans(context, queue)) results.erase(line);
        if (!selection_.has_matched())
            context.print_warning(fmt::format("no running entry of queue {} {}", quote(queue),
                                              select_all_ ? "was found" : "matches the selection"));

        const auto count_results = [&](RunKiller::Result result) {
            return static_cast<uint64_t>(std::ranges::count(results | std::views::values, result));
        };
        if (const uint64_t count = count_results(RunKiller::Result::killed))
            context.print_info(fmt::format("killed {}", format_entry_count(count)));
        if (const uint64_t count = count_results(RunKiller::Result::ended))
            context.print_warning(fmt::format("{} stopped running before the kill", format_entry_count(count)));
        if (const uint64_t count = count_results(RunKiller::Result::unconfirmed)) {
            throw_error(ErrorKind::timeout,
                        "cannot confirm that the commands of {} have ended; to see what still runs: ctq status {}",
                        format_entry_count(count), quote_for_shell(queue));
        }
        return ExitCode::ok;
    }

private:
    /// Kills the selected commands whose worker has died. No outcome is recorded, so their entries stay pending.
    /// Returns the lines of those entries.
    StringList kill_orphans(Context& context, const std::string& queue) const {
        std::vector<Orphan> orphans;
        for (RunningCommand& command : WorkerRegistry(context.get_store()).list_running_commands()) {
            const auto is_selected = [&](const std::string& line) { return selection_.select_entry(Entry(line)); };
            if (!command.is_orphan || command.queue != queue || std::ranges::none_of(command.entries, is_selected))
                continue;
            os::ProcessTreeSelector selector{command.pid, command.start_ticks};
            orphans.emplace_back(std::move(command), std::move(selector));
        }
        for (const int signal_number : {SIGTERM, SIGKILL}) {
            if (!rescan_orphans(orphans)) break;
            for (const auto& [command, selector] : orphans) {
                if (!selector.known_processes.empty())
                    os::signal_process_tree(selector.leader_pid, selector.known_processes, signal_number);
            }
            const auto deadline = os::SteadyClock::now() + context.config().timings.termination_grace;
            while (rescan_orphans(orphans) && os::SteadyClock::now() < deadline) os::sleep_for(20ms);
        }
        StringList lines;
        std::optional<int64_t> surviving_pid;
        for (const auto& [command, selector] : orphans) {
            if (!selector.known_processes.empty()) {
                surviving_pid = command.pid;
                continue;
            }
            context.print_warning(fmt::format("killed {} on {}; its worker had died, so the entry stays in the queue",
                                              command.task, command.describe_objects()));
            lines.append_range(command.entries);
        }
        if (surviving_pid)
            throw_error(ErrorKind::io, "cannot kill process {}, whose worker has died; retry as root", *surviving_pid);
        return lines;
    }

    Selection selection_;
    bool select_all_ = false;
    bool should_retry_ = false;
};

}  // namespace

constexpr CommandSpec kill_spec{
    "kill",
    "Terminate commands that a worker is running.",
    "ctq kill QUEUE (SELECTION | --all) [--retry]",
    "The worker terminates the command and all its processes, on this machine or on a server. They get SIGTERM within "
    "a second, and SIGKILL 5 seconds later. ctq kill returns when they have exited, or exits 75 if the worker does not "
    "respond.\n"
    "The entry goes to the failed list with the outcome killed. With --retry it stays in the queue and starts again. "
    "Other entries in the same batch run again, and this does not count as an attempt for them.",
    "ctq kill replication --object 10673/4",
    make_command<KillCommand>,
};

}  // namespace ctq::cli
