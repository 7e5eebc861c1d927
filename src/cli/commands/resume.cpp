#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "coordination/circuit_breaker_state.hpp"
#include "entry/task_list.hpp"

namespace ctq::cli {
namespace {

class ResumeCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--all", select_all_, "Resume every queue and every task.");
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        const ExitCode exit_code =
            context.for_each_selected_queue(arguments.operands, select_all_, [&](const std::string& queue) {
                if (!context.get_store().has_queue(queue)) return;
                const bool was_paused =
                    context.get_store().get_queue_state(queue).paused_until > context.get_store().now();
                context.get_store().set_pause(queue, std::nullopt);
                CircuitBreakerStore(context.get_store().get_shared_state()).record_resume();
                if (was_paused) context.record_action(queue, Outcome::resumed);
                context.print_info(fmt::format(
                    fmt::runtime(was_paused ? "resumed queue {}" : "queue {} was not paused"), quote(queue)));
                for (const std::string& task : find_paused_tasks(context.get_store(), queue)) {
                    resume_task(context, task);
                    context.record_action(queue, Outcome::resumed, "task " + task);
                }
            });
        if (!select_all_) return exit_code;
        for (const std::string& task :
             get_keys(CircuitBreakerStore(context.get_store().get_shared_state()).list_paused_tasks()))
            resume_task(context, task);
        return exit_code;
    }

private:
    /// Returns the paused tasks that have entries in `queue`, or all paused tasks if `queue` is empty.
    static std::set<std::string> find_paused_tasks(Store& store, const std::string& queue) {
        const auto breaker_states = CircuitBreakerStore(store.get_shared_state()).list_paused_tasks();
        std::set<std::string> matching_tasks;
        if (breaker_states.empty()) return matching_tasks;
        bool has_entries = false;
        store.scan_pending_and_delayed(queue, [&](std::span<ScannedEntry> block) {
            has_entries |= !block.empty();
            for (const ScannedEntry& pending : block) {
                for (const std::string_view task : split_task_list(pending.entry.tasks())) {
                    if (breaker_states.contains(task)) matching_tasks.emplace(task);
                }
            }
            return matching_tasks.size() < breaker_states.size();
        });
        const StringList all_tasks = get_keys(breaker_states);
        return has_entries ? matching_tasks : std::set(all_tasks.begin(), all_tasks.end());
    }

    static void resume_task(Context& context, const std::string& task) {
        if (!CircuitBreakerStore(context.get_store().get_shared_state()).reset_state(task))
            throw_error(ErrorKind::contention,
                        "cannot resume task {}: a worker is updating its state concurrently; retry", quote(task));
        context.print_info(fmt::format("resumed task {}", quote(task)));
    }

    bool select_all_ = false;
};

}  // namespace

constexpr CommandSpec resume_spec{
    "resume",
    "End the pause of a queue, and of its tasks.",
    "ctq resume (QUEUE | --all)",
    "This ends a pause that ctq pause began. It also resumes each task that pause_after_errors has paused and that has "
    "entries in the queue, or every such task if the queue is empty. Workers that run with --watch continue within a "
    "second.",
    "ctq resume replication",
    make_command<ResumeCommand>,
};

}  // namespace ctq::cli
