#include <algorithm>

#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "coordination/lock_holder.hpp"
#include "os/system.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

/// Returns the state of `queue`, after waiting up to 1 s for DSpace locks that are under 1 s old to disappear. Such a
/// lock usually belongs to a writer that is about to release it.
QueueState read_stable_state(QueueInspector& store, const std::string& queue) {
    const auto deadline = os::SteadyClock::now() + 1s;
    for (;; os::sleep_for(5ms)) {
        QueueState state = store.get_queue_state(queue);
        const auto is_recent = [&](const DspaceLock& lock) { return store.now() - lock.locked_at < 1s; };
        if (std::ranges::none_of(state.dspace_locks, is_recent) || os::SteadyClock::now() > deadline) return state;
    }
}

class ReleaseCommand final : public Command {
public:
    void declare_options(Options& options) override {
        const auto& remove_option = options.add_flag(
            "--remove", remove_entries_, "Remove the entries that the ticket delivered, and their duplicates.");
        const auto& stuck_option = options
                                       .add_flag("--stuck", release_stuck_,
                                                 "Free the tickets and locks whose holders have provably ended, in one "
                                                 "queue or in all. No entry is removed.")
                                       .exclude_option(remove_option);
        options
            .add_duration("--older-than", older_than_,
                          "With --stuck, also free tickets of at least this age that have no owner.")
            .require_option(stuck_option);
        const auto& dspace_locks_option =
            options
                .add_flag(
                    "--dspace-locks", remove_dspace_locks_,
                    "Remove DSpace's locks. Entries are kept. Stop any running dspace curate first, or it will later "
                    "delete new entries. Never schedule this.")
                .exclude_option(remove_option)
                .exclude_option(stuck_option);
        options
            .add_flag("--hidden", restore_hidden_,
                      "Make the entries that ctq check reports as hidden pending again, in their original order.")
            .exclude_option(remove_option)
            .exclude_option(stuck_option)
            .exclude_option(dspace_locks_option);
        options.add_flag("--dry-run", dry_run_, "With --stuck or --dspace-locks, only print what would be freed.");
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        if (dry_run_ && !release_stuck_ && !remove_dspace_locks_)
            throw_error(ErrorKind::usage, "--dry-run requires --stuck or --dspace-locks");
        if (restore_hidden_) return restore_hidden_entries(context, arguments);
        if (release_stuck_) return release_stuck_queues(context, arguments);
        return remove_dspace_locks_ ? remove_dspace_locks(context, arguments) : release_ticket(context, arguments);
    }

private:
    ExitCode release_ticket(Context& context, const Arguments& arguments) const {
        arguments.expect_operand_count(2, 2, "a queue and a ticket, or --stuck");
        const std::string& queue = arguments.operands[0];
        const auto ticket_number = parse_number<int64_t>(arguments.operands[1]);
        if (!ticket_number)
            throw_error(ErrorKind::usage, "invalid ticket {}: expected an integer", quote(arguments.operands[1]));
        // A configured queue that does not exist has delivered no entries, so any ticket number is accepted.
        if (context.check_queue(queue)) context.get_store().release_ticket(queue, *ticket_number, remove_entries_);
        if (remove_entries_) context.prune_history(queue);
        context.print_info(fmt::format("released ticket {}; its entries are {}", *ticket_number,
                                       remove_entries_ ? "removed" : "kept"));
        return ExitCode::ok;
    }

    static ExitCode restore_hidden_entries(Context& context, const Arguments& arguments) {
        arguments.expect_operand_count(1, 1, "a queue");
        const std::string& queue = arguments.operands[0];
        const uint64_t entry_count = context.check_queue(queue) ? context.get_store().restore_hidden_entries(queue) : 0;
        const std::string description = format_count(entry_count, "hidden entry", "hidden entries");
        if (entry_count > 0) context.record_action(queue, Outcome::unlocked, description);
        context.output.write_line(fmt::format("{}: freed {}", queue, description));
        return ExitCode::ok;
    }

    ExitCode remove_dspace_locks(Context& context, const Arguments& arguments) const {
        arguments.expect_operand_count(1, 1, "a queue");
        if (!context.database_url().empty())
            throw_error(ErrorKind::usage,
                        "--dspace-locks does not apply to a database; to use the queue directory, add --database none");
        const std::string& queue = arguments.operands[0];
        context.check_queue(queue);
        const auto locks = read_stable_state(context.get_store(), queue).dspace_locks;
        if (!locks.empty() && !dry_run_) context.get_store().break_dspace_locks(queue);
        for (const DspaceLock& lock : locks) {
            report_released(context, queue,
                            fmt::format("DSpace's {}, {} old", lock.name,
                                        format_duration(context.get_store().now() - lock.locked_at)));
        }
        if (locks.empty()) context.print_info(fmt::format("DSpace holds no lock on queue {}", quote(queue)));
        return ExitCode::ok;
    }

    ExitCode release_stuck_queues(Context& context, const Arguments& arguments) {
        arguments.expect_operand_count(0, 1, "at most one queue");
        if (!arguments.operands.empty() && !context.check_queue(arguments.operands[0])) return ExitCode::ok;
        const StringList queues = arguments.operands.empty() ? context.list_existing_queues() : arguments.operands;
        const ExitCode exit_code =
            context.for_each_queue(queues, [&](const std::string& queue) { release_stale_locks(context, queue); });
        return exit_code == ExitCode::ok && has_unreleased_lock_ ? ExitCode::temporary_failure : exit_code;
    }

    void release_stale_locks(Context& context, const std::string& queue) {
        Store& store = context.get_store();
        const QueueState state = read_stable_state(store, queue);
        const Time now = store.now();
        if (!dry_run_) store.release_abandoned_locks(queue);
        for (const std::string& lock : state.abandoned_locks)
            report_released(context, queue, lock + ", left by a ctq process that died");
        for (const int64_t ticket_number : state.expired_tickets)
            report_released(context, queue, fmt::format("the number of ticket {}, whose lease ran out", ticket_number));
        if (state.ticket) release_stale_ticket(context, queue, *state.ticket, now);
        for (const DspaceLock& lock : state.dspace_locks) {
            report_not_released(
                context, queue,
                fmt::format("DSpace's {}, {} old; if no DSpace is reading this queue: ctq release {} --dspace-locks",
                            lock.name, format_duration(now - lock.locked_at), quote_for_shell(queue)));
        }
    }

    void release_stale_ticket(Context& context, const std::string& queue, const Ticket& ticket, Time now) {
        const std::string description =
            fmt::format("ticket {}, {}", ticket.number, describe_holder(ticket.holder, ticket.state, now));
        // A `ctq forward` ticket is never evicted: only that command can determine whether its entries have reached the
        // database.
        const bool may_evict = (ticket.state == HolderState::ownerless || ticket.state == HolderState::leased) &&
                               ticket.holder.kind != HolderKind::forward;
        if (has_ended(ticket.state)) {
            report_released(context, queue, description);
        } else if (may_evict && older_than_ && now - ticket.holder.acquired_at >= *older_than_) {
            if (!dry_run_) context.get_store().release_ticket(queue, ticket.number, false);
            report_released(context, queue, description);
        } else if (ticket.state == HolderState::ownerless) {
            report_not_released(
                context, queue,
                fmt::format("{}; if it is abandoned: {}", description, describe_ticket_remedy(queue, ticket)));
        }
    }

    void report_released(Context& context, const std::string& queue, std::string_view description) const {
        if (!dry_run_) context.record_action(queue, Outcome::unlocked, std::string(description));
        context.output.write_line(fmt::format("{}: {} {}", queue, dry_run_ ? "would free" : "freed", description));
    }

    void report_not_released(const Context& context, const std::string& queue, std::string_view description) {
        context.print_warning(fmt::format("{}: did not free {}", queue, description));
        has_unreleased_lock_ = true;
    }

    bool remove_entries_ = false;
    bool release_stuck_ = false;
    bool remove_dspace_locks_ = false;
    bool restore_hidden_ = false;
    bool dry_run_ = false;
    std::optional<Duration> older_than_;
    bool has_unreleased_lock_ = false;
};

}  // namespace

constexpr CommandSpec release_spec{
    "release",
    "End a reader's ticket, or free a queue that is stuck.",
    "ctq release QUEUE TICKET [--remove]\n"
    "ctq release [QUEUE] --stuck [--older-than D] [--dry-run]\n"
    "ctq release QUEUE --dspace-locks [--dry-run]\n"
    "ctq release QUEUE --hidden",
    "TICKET is the number under which ctq dequeue reserved the queue. The entries that it printed stay in the queue, "
    "unless you pass --remove. Entries that were added after the dequeue always stay. If the ticket is wrong or has "
    "already ended, nothing changes and the exit code is 66. If it belongs to a worker or a command that is still "
    "running, the exit code is 75.\n"
    "--stuck frees only what is provably abandoned, so it is safe in cron. It prints what it has freed. If it has to "
    "leave a ticket with no owner, or a DSpace lock, it prints the command that would free each and exits 75.\n"
    "The number of a ticket whose lease expired cannot be reused until --stuck has run. Its first holder may still be "
    "running, and its late ctq release --remove would remove the entries of the new reader.",
    "ctq dequeue replication --ticket 7 > todo\n"
    "ctq release replication 7 --remove\n"
    "ctq release --stuck --older-than 2d",
    make_command<ReleaseCommand>,
};

}  // namespace ctq::cli
