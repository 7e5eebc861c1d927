#include <set>

#include "cli/command.hpp"

#include "entry/task_list.hpp"

namespace ctq::cli {
namespace {

class ListCommand final : public Command {
public:
    void declare_options(Options& options) override {
        const auto& tasks_option = options.add_flag(
            "--tasks", list_tasks_, "Print the tasks that are configured, and those of the queue's entries.");
        const auto& held_by_option =
            options
                .add_flag(
                    "--held-by", list_holder_ticket_,
                    "Print the number of the ticket that holds the queue, if a reader other than a worker has one.")
                .exclude_option(tasks_option);
        options.add_flag("--tickets", list_tickets_, "Print the second fields of the queue's entries.")
            .exclude_option(tasks_option)
            .exclude_option(held_by_option);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        const bool needs_queue = list_holder_ticket_ || list_tickets_;
        arguments.expect_operand_count(needs_queue ? 1 : 0, needs_queue || list_tasks_ ? 1 : 0,
                                       needs_queue || list_tasks_ ? "one queue" : "nothing more");
        if (!needs_queue && !list_tasks_) {
            for (const std::string& name : context.list_existing_queues()) context.output.write_line(name);
            return ExitCode::ok;
        }
        for (const std::string& task : list_tasks_ ? get_keys(context.config().tasks) : StringList()) add_name(task);
        for (const std::string& queue : arguments.operands) {
            context.check_queue(queue);
            collect_names(context.get_store(), queue);
        }
        for (const std::string& name : names_) context.output.write_line(name);
        return ExitCode::ok;
    }

private:
    static constexpr size_t max_names = 1000;

    void add_name(std::string_view name) {
        if (!name.empty() && names_.size() < max_names && !names_.contains(name)) names_.emplace(name);
    }

    void collect_names(QueueInspector& store, const std::string& queue) {
        if (list_holder_ticket_) {
            const auto ticket = store.get_queue_state(queue).ticket;
            if (ticket && ticket->holder.kind != HolderKind::worker && !has_ended(ticket->state))
                add_name(std::to_string(ticket->number));
            return;
        }
        store.scan_pending_and_delayed(queue, [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& pending : block) {
                if (list_tickets_) add_name(pending.entry.ticket_field());
                if (!list_tasks_) continue;
                for (const std::string_view task : split_task_list(pending.entry.tasks())) add_name(task);
            }
            return names_.size() < max_names;
        });
    }

    bool list_tasks_ = false;
    bool list_holder_ticket_ = false;
    bool list_tickets_ = false;
    std::set<std::string, std::less<>> names_;
};

}  // namespace

constexpr CommandSpec list_spec{
    "list",
    "Print the names of the queues.",
    "ctq list\n"
    "ctq list [QUEUE] --tasks\n"
    "ctq list QUEUE (--tickets | --held-by)",
    "The names are sorted, one per line. Without an option, this reads no entry, so its run time does not depend on "
    "the queues' lengths. With an option it prints at most 1,000 names, which shell completion uses.",
    "ctq list",
    make_command<ListCommand>,
};

}  // namespace ctq::cli
