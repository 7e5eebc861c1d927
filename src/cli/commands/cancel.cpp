#include <optional>
#include <set>

#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "cli/selection.hpp"
#include "coordination/lock_holder.hpp"
#include "history/audit_event_writer.hpp"
#include "history/failed_list.hpp"
#include "util/lines.hpp"

namespace ctq::cli {
namespace {

class CancelCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_flag("--all", select_all_, "Cancel every entry.");
        const auto& failed_option =
            options.add_flag("--failed", use_failed_list_, "Remove from the failed list instead of the queue.");
        options
            .add_flag("--rejected", use_rejected_list_, "Remove from the list of rejected lines instead of the queue.")
            .exclude_option(failed_option);
        options.add_flag("--dry-run", dry_run_, "Only print what would be removed.");
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_single_queue();
        if (select_all_ != selection_.empty())
            throw_error(ErrorKind::usage, "expected either --all or at least one of {}", selection_option_names);
        selection_.load_objects();
        const std::string& queue = arguments.operands[0];
        if (context.check_queue(queue)) {
            if (use_failed_list_ || use_rejected_list_) {
                cancel_in_side_list(context, queue);
            } else {
                cancel_pending_entries(context, queue);
            }
        }
        selection_.warn_if_unmatched(
            context,
            fmt::format("{} of queue {}",
                        use_failed_list_ ? "failed entry" : (use_rejected_list_ ? "rejected line" : "pending entry"),
                        quote(queue)));
        context.print_info(
            fmt::format("{} {}", dry_run_ ? "would cancel" : "cancelled", format_entry_count(cancelled_count_)));
        return ExitCode::ok;
    }

private:
    void count_cancelled_line(Context& context, std::string_view line) {
        if (dry_run_) context.output.write_line(line);
        ++cancelled_count_;
    }

    /// True if a dead worker's attempt at `pending` still holds the barrier on its object.
    bool has_orphaned_command(Context& context, const ScannedEntry& pending) {
        if (pending.job_state == nullptr || !pending.job_state->running_since) return false;
        // The barriers are read during the update, when no worker can start another command.
        if (!running_objects_) {
            running_objects_.emplace();
            for (Barrier& barrier : context.get_store().list_barriers()) {
                if (barrier.key.kind == BarrierKey::Kind::object && barrier.holder.kind == HolderKind::worker)
                    running_objects_->insert(std::move(barrier.key.name));
            }
        }
        return running_objects_->contains(pending.entry.object());
    }

    void cancel_pending_entries(Context& context, const std::string& queue) {
        StringList running_lines;
        uint64_t locked_count = 0;
        const auto choose_update = [&](const ScannedEntry& pending) {
            if (!selection_.select_entry(pending.entry)) return PendingUpdate::none;
            locked_count += pending.is_locked ? 1 : 0;
            if (pending.is_locked) return PendingUpdate::none;
            const bool is_running = pending.is_running || has_orphaned_command(context, pending);
            if (is_running) running_lines.emplace_back(pending.entry.line());
            if (is_running && pending.is_cancelled) return PendingUpdate::none;
            count_cancelled_line(context, pending.entry.line());
            return is_running ? PendingUpdate::cancel_after_run : PendingUpdate::cancel;
        };
        if (dry_run_) {
            context.get_store().scan_pending_and_delayed(queue, [&](std::span<ScannedEntry> block) {
                for (const ScannedEntry& pending : block) choose_update(pending);
                return true;
            });
        } else {
            context.get_store().update_pending(queue, choose_update);
            context.prune_history(queue);
        }
        if (locked_count > 0)
            context.print_warning(fmt::format("{} could not be cancelled, because DSpace has locked the queue file",
                                              format_entry_count(locked_count)));
        // The worker records a running entry's end later, without this process's account and comment.
        if (!running_lines.empty() && !dry_run_ && get_action_comment()) {
            context.record_action(queue, Outcome::cancelled,
                                  fmt::format("{} running, the first of them {}",
                                              format_entry_count(running_lines.size()), running_lines.front()));
        }
        warn_about_running_entries(context, queue, running_lines);
    }

    static void warn_about_running_entries(const Context& context, const std::string& queue, const StringList& lines) {
        constexpr size_t max_listed_entries = 20;
        for (const std::string& line : std::span(lines).first(std::min(lines.size(), max_listed_entries))) {
            context.print_warning(
                fmt::format("{} is already running, and may finish; to end it: ctq kill {} --object {}", line,
                            quote_for_shell(queue), quote_for_shell(Entry(line).object())));
        }
        if (lines.size() > max_listed_entries)
            context.print_warning(fmt::format("{} more are running; ctq kill takes the same selection as cancel",
                                              lines.size() - max_listed_entries));
    }

    void cancel_rejected_lines(Context& context, const Source& source, const Sink& write_retained) {
        const auto filter_line = [&](std::string_view line) {
            if (selection_.select_invalid_line(line)) return count_cancelled_line(context, line);
            write_retained(line);
            write_retained("\n");
        };
        // If every line is removed and none is printed, no byte of a line needs to be buffered.
        for_each_line(source, filter_line, select_all_ && !dry_run_ ? 0 : SIZE_MAX);
    }

    /// Copies the failures that are not selected from `source` to `write_retained`. Only `--all` removes corrupt
    /// records.
    void cancel_failed_entries(Context& context, const Source& source, const Sink& write_retained,
                               AuditEventWriter& event_writer) {
        const auto on_corrupt_record = [&](std::string_view corrupt_record) {
            if (select_all_) return count_cancelled_line(context, corrupt_record.substr(0, corrupt_record.size() - 1));
            write_retained(corrupt_record);
        };
        const auto failed_list =
            history::load_failed_list(source, context.config().effects, {.on_corrupt_record = on_corrupt_record});
        const auto should_retain = [&](const Event& failure, const history::FailedList::Item& /*item*/) {
            if (!selection_.select_entry(failure.entry)) return true;
            count_cancelled_line(context, failure.entry.line());
            event_writer.record_action(failure.entry);
            return false;
        };
        failed_list.visit_failures(should_retain, write_retained);
    }

    /// Removes the selected items from the failed or the rejected list. Without a matching failure, the failed list is
    /// neither locked nor rewritten.
    void cancel_in_side_list(Context& context, const std::string& queue) {
        const auto rewrite_list = [&](const Source& list, const Sink& write_retained, const Sink& write_events) {
            const Time now = context.get_store().now();
            if (use_rejected_list_) cancel_rejected_lines(context, list, write_retained);
            const std::string reason = use_rejected_list_
                                           ? format_count(cancelled_count_, "rejected line", "rejected lines")
                                           : "from the failed list";
            AuditEventWriter event_writer({Outcome::cancelled, now, reason, EventDetail::dismissal}, write_events);
            if (use_rejected_list_ && cancelled_count_ > 0) event_writer.record_action();
            if (!use_rejected_list_) cancel_failed_entries(context, list, write_retained, event_writer);
            event_writer.flush();
            return EnqueuePayload();
        };
        const SideList list = use_rejected_list_ ? SideList::rejected : SideList::failed;
        if (dry_run_) {
            rewrite_list(context.get_store().read_list(queue, list), ignore, ignore);
        } else if (use_rejected_list_ || select_all_ ||
                   selection_.matches_any_failure(context.get_store().read_list(queue, list))) {
            context.get_store().rewrite_list(queue, list, rewrite_list);
        }
    }

    Selection selection_;
    bool select_all_ = false;
    bool use_failed_list_ = false;
    bool use_rejected_list_ = false;
    bool dry_run_ = false;
    uint64_t cancelled_count_ = 0;
    std::optional<std::set<std::string, std::less<>>> running_objects_;
};

}  // namespace

constexpr CommandSpec cancel_spec{
    "cancel",
    "Remove entries from a queue, or from its failed or rejected list.",
    "ctq cancel QUEUE (SELECTION | --all) [--dry-run]\n"
    "ctq cancel QUEUE (SELECTION | --all) (--failed | --rejected) [--dry-run]",
    "This removes pending entries, including those that are delayed or waiting for another attempt. It works while a "
    "worker is running: after it returns, none of the cancelled entries will start. A running command may finish, "
    "but its entry gets no further attempt or task. Such entries are listed with the ctq kill command that terminates "
    "them. Entries in a file that DSpace has locked are not removed.\n"
    "Each cancelled entry is recorded in the history, so ctq retry --cancelled can restore it. If a reader other than "
    "a worker holds a ticket on the queue, cancel changes nothing and exits 75.",
    "ctq cancel replication --match '10673/*' --dry-run\n"
    "ctq cancel replication --all --failed",
    make_command<CancelCommand>,
};

}  // namespace ctq::cli
