#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "cli/selection.hpp"
#include "coordination/lock_holder.hpp"
#include "history/audit_event_writer.hpp"
#include "history/cancelled.hpp"
#include "history/failed_list.hpp"
#include "history/later_work.hpp"
#include "os/spool.hpp"
#include "os/system.hpp"
#include "util/hash.hpp"

namespace ctq::cli {
namespace {

using FailuresByRequest = std::map<std::string, history::PastRequest, std::less<>>;

/// Returns a handler that prints each message once, because a retry reads a history several times.
WarningHandler make_unique_warning_handler(const Context& context) {
    return [&context, printed = std::make_shared<std::set<std::string>>()](const std::string& message) {
        if (printed->insert(message).second) context.print_warning(message);
    };
}

/// Sets the `sequence` of each of `failures` that is still in the history. The failed list does not store it.
void find_failure_sequences(QueueInspector& store, const std::string& queue, FailuresByRequest& failures) {
    const auto times = failures | std::views::values | std::views::transform(&history::PastRequest::time);
    const auto is_failure = [&](const Entry& entry) {
        return !entry.line().empty() && failures.contains(entry.get_dedup_key());
    };
    history::Reader reader(store, queue, {.since = std::ranges::min(times), .matches_entry = is_failure}, ignore);
    while (const Event* event = reader.read_next()) {
        if (event->entry_state == EntryState::failed)
            failures.find(event->entry.get_dedup_key())->second.sequence = event->sequence;
    }
}

/// Waits until no other process is restoring entries of `queue`.
std::unique_ptr<BarrierGuard> acquire_undo_lock(Store& store, const std::string& queue) {
    constexpr Duration lock_timeout = 60s;
    for (const auto deadline = os::SteadyClock::now() + lock_timeout;; os::sleep_for(50ms)) {
        try {
            return store.acquire_barrier({queue, BarrierKey::Kind::undo},
                                         make_process_holder(HolderKind::other, store.now()));
        } catch (const Error& error) {
            if (!error.is_busy()) throw;
            if (os::SteadyClock::now() >= deadline)
                throw_error(ErrorKind::held, "another ctq retry --cancelled is still running for queue {}",
                            quote(queue));
        }
    }
}

std::string format_superseded_reason(const std::optional<history::SupersedingWork>& work) {
    if (!work) return "";
    if (!work->is_order_known)
        return fmt::format("the history cannot show whether a {} has superseded it", work->tasks);
    return fmt::format("a later {} {} superseded it", work->tasks, work->may_be_other_object ? "may have" : "has");
}

class RetryCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_flag("--all", select_all_, "Retry in every queue.");
        const auto& cancelled_option = options.add_flag(
            "--cancelled", restore_cancelled_, "Restore entries that were cancelled, instead of those that failed.");
        options
            .add_time_spec("--since", since_,
                           "With --cancelled, only entries cancelled within this duration, or since this ISO date or "
                           "time.")
            .require_option(cancelled_option);
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        selection_.load_objects();
        const ExitCode exit_code =
            context.for_each_selected_queue(arguments.operands, select_all_, [&](const std::string& queue) {
                if (!context.get_store().has_queue(queue)) return;
                const uint64_t entry_count = restore_cancelled_ ? restore_cancelled_entries(context, queue)
                                                                : retry_failed_entries(context, queue);
                context.print_info(fmt::format("requeued {} in {}", format_entry_count(entry_count), quote(queue)));
                if (!restore_cancelled_ && selection_.has_named_objects()) make_entries_due(context, queue);
            });
        if (restore_cancelled_) {
            selection_.warn_if_unmatched(context, "cancelled entry");
        } else {
            selection_.warn_if_unmatched(
                context,
                selection_.has_named_objects() ? "entry that has failed, is backing off or is delayed" : "failed entry",
                "; to restore cancelled entries, add --cancelled");
        }
        return exit_code;
    }

private:
    /// Moves the selected failures from the failed list to `queue`, and returns their number.
    uint64_t retry_failed_entries(Context& context, const std::string& queue) const {
        Store& store = context.get_store();
        const TaskEffects& effects = context.config().effects;
        // The first pass takes no lock and keeps only the selected lines, because the list may be very long. The
        // history is searched for those before `rewrite_list` locks the list.
        FailuresByRequest failures;
        const auto collect_failure = [&](const Event& event, std::string_view /*record*/) {
            if (event.entry_state != EntryState::failed || !selection_.matches_entry(event.entry)) return;
            failures[std::string(event.entry.get_dedup_key())] = {std::string(event.entry.line()), event.time};
        };
        for_each_event(store.read_list(queue, SideList::failed), collect_failure, ignore);
        if (failures.empty()) return 0;
        find_failure_sequences(store, queue, failures);
        history::LaterWorkIndex later_work(store, effects, queue);
        for (const auto& [key, failure] : failures) later_work.add_request(failure);
        later_work.load_work(make_unique_warning_handler(context));

        os::Spool spool;
        store.rewrite_list(
            queue, SideList::failed, [&](const Source& source, const Sink& write_retained, const Sink& write_events) {
                const Time now = store.now();
                const auto failed_list =
                    history::load_failed_list(source, effects, {.on_corrupt_record = write_retained});
                AuditEventWriter event_writer({Outcome::retried, now}, write_events);
                const auto should_retain = [&](const Event& failure, const history::FailedList::Item& item) {
                    const Entry& entry = failure.entry;
                    // An entry that has failed since the first pass is left for the next retry.
                    const auto request = failures.find(entry.get_dedup_key());
                    if (!selection_.select_entry(entry) || request == failures.end()) return true;
                    // `superseded_by` still tells once the history has been pruned.
                    const std::string skip_reason =
                        effects.get_effects(entry.tasks()).destructive
                            ? "it could undo newer work"
                            : format_superseded_reason(item.superseded_by.empty()
                                                           ? later_work.find_superseding_work(request->second)
                                                           : history::SupersedingWork{item.superseded_by});
                    if (warn_if_skipped(context, queue, entry, skip_reason)) return true;
                    spool.add_line(entry.line());
                    event_writer.record_action(entry);
                    return false;
                };
                failed_list.visit_failures(should_retain, write_retained);
                event_writer.flush();
                return spool.make_payload();
            });
        return spool.line_count();
    }

    /// Enqueues the selected cancelled entries from the history of `queue`, and returns their number.
    uint64_t restore_cancelled_entries(Context& context, const std::string& queue) const {
        Store& store = context.get_store();
        const TaskEffects& effects = context.config().effects;
        const WarningHandler warn = make_unique_warning_handler(context);
        const auto undo_lock = acquire_undo_lock(store, queue);
        const Time now = store.now();
        const Time since = since_ ? since_->get_start_time(now) : epoch;
        const auto entries = history::load_cancelled_entries(
            store, queue, {.since = since, .objects = selection_.get_object_filter()}, effects, warn);
        const auto is_candidate = [&](const history::CancelledEntry& cancelled) {
            return cancelled.undo_sequence == 0 && cancelled.time >= since &&
                   selection_.matches_entry(Entry(cancelled.line));
        };
        if (std::ranges::none_of(entries, is_candidate)) return 0;
        history::LaterWorkIndex later_work(store, effects, queue);
        for (const auto& cancelled : entries | std::views::filter(is_candidate)) later_work.add_request(cancelled);
        later_work.load_work(warn);

        std::map<std::optional<Time>, std::vector<const history::CancelledEntry*>> entries_by_due_time;
        // By line hash: the `undo_sequence` of the entries so far that an earlier call has restored.
        std::unordered_multimap<uint64_t, uint64_t> undo_sequences;
        for (const history::CancelledEntry& cancelled : entries) {
            if (cancelled.undo_sequence != 0)
                undo_sequences.emplace(hash_bytes(cancelled.line), cancelled.undo_sequence);
            if (!is_candidate(cancelled) || later_work.has_standing_run(cancelled)) continue;
            const Entry entry(cancelled.line);
            if (!selection_.select_entry(entry) ||
                warn_if_skipped(context, queue, entry, find_skip_reason(later_work, cancelled, undo_sequences)))
                continue;
            later_work.add_restored_entry(entry);
            entries_by_due_time[cancelled.due_at > now ? cancelled.due_at : std::nullopt].push_back(&cancelled);
        }
        uint64_t entry_count = 0;
        for (const auto& [due_at, restored_entries] : entries_by_due_time) {
            enqueue_restored_entries(store, queue, restored_entries, due_at);
            entry_count += restored_entries.size();
        }
        return entry_count;
    }

    /// Returns why `cancelled` must not be restored, or "". `undo_sequences` has the restored entries that were ahead
    /// of it, which are not newer work.
    static std::string find_skip_reason(const history::LaterWorkIndex& later_work,
                                        const history::CancelledEntry& cancelled,
                                        const std::unordered_multimap<uint64_t, uint64_t>& undo_sequences) {
        if (later_work.has_damaged_history()) return "a damaged history cannot show whether it has been superseded";
        if (cancelled.is_order_unknown) return "the history cannot show its order among the cancelled entries";
        const auto count_restored_entries = [&](uint64_t line_hash) {
            const auto [first, last] = undo_sequences.equal_range(line_hash);
            return static_cast<size_t>(
                std::count_if(first, last, [&](const auto& item) { return item.second > cancelled.sequence; }));
        };
        return format_superseded_reason(later_work.find_superseding_work(cancelled, count_restored_entries));
    }

    /// Enqueues before recording: a cancel that is recorded as undone is never restored again, so a crash in the
    /// opposite order would lose the entries.
    static void enqueue_restored_entries(Store& store, const std::string& queue,
                                         const std::vector<const history::CancelledEntry*>& entries,
                                         std::optional<Time> due_at) {
        os::Spool spool;
        for (const history::CancelledEntry* cancelled : entries) spool.add_line(cancelled->line);
        EnqueuePayload payload = spool.make_payload();
        payload.due_at = due_at;
        store.enqueue(queue, payload, std::nullopt);
        AuditEventWriter event_writer({Outcome::retried, store.now(), "it had been cancelled", EventDetail::undo},
                                      [&](std::string_view events) { store.record_events(queue, events); });
        for (const history::CancelledEntry* cancelled : entries)
            event_writer.add_undo(Entry(cancelled->line), cancelled->sequence);
        event_writer.flush();
    }

    /// Makes the selected entries that are backing off or delayed due now. It scans first, because `update_pending`
    /// fails on a queue that a reader holds even if nothing matches.
    void make_entries_due(Context& context, const std::string& queue) const {
        Store& store = context.get_store();
        const Time now = store.now();
        const auto is_selected_and_waiting = [&](const ScannedEntry& pending) {
            return !pending.is_locked && pending.job_state != nullptr && pending.job_state->retry_at > now &&
                   selection_.select_entry(pending.entry);
        };
        uint64_t entry_count = 0;
        store.scan_pending_and_delayed(queue, [&](std::span<ScannedEntry> block) {
            entry_count += static_cast<uint64_t>(std::ranges::count_if(block, is_selected_and_waiting));
            return true;
        });
        if (entry_count == 0) return;
        store.update_pending(queue, [&](const ScannedEntry& pending) {
            return is_selected_and_waiting(pending) ? PendingUpdate::make_due : PendingUpdate::none;
        });
        context.print_info(fmt::format("ended the back-off or delay of {}", format_entry_count(entry_count)));
    }

    /// Prints a warning and returns true if `skip_reason` is not empty, unless the selection names the entry's object.
    bool warn_if_skipped(const Context& context, const std::string& queue, const Entry& entry,
                         const std::string& skip_reason) const {
        if (skip_reason.empty() || selection_.is_object_named(entry.object())) return false;
        context.print_warning(fmt::format("skipped {}, as {}; to retry it: ctq retry {}{} --object {}", entry.line(),
                                          skip_reason, quote_for_shell(queue), restore_cancelled_ ? " --cancelled" : "",
                                          quote_for_shell(entry.object())));
        return true;
    }

    Selection selection_;
    bool select_all_ = false;
    bool restore_cancelled_ = false;
    std::optional<TimeSpec> since_;
};

}  // namespace

constexpr CommandSpec retry_spec{
    "retry",
    "Requeue failed or cancelled entries.",
    "ctq retry (QUEUE | --all) [SELECTION]\n"
    "ctq retry (QUEUE | --all) --cancelled [SELECTION] [--since WHEN]",
    "The entries join the end of the queue with their lines unchanged, and with all their tasks and attempts. This "
    "works even if the queue is held or full.\n"
    "An entry that could undo newer work is listed and skipped, unless --object or --objects names it. That applies to "
    "every failed destructive request, and to a request that a later one in any queue may have superseded: one of the "
    "two is destructive, and they have the same object or one of them affects other objects.\n"
    "If --object or --objects names an entry that is delayed, or is backing off after an error, that entry becomes due "
    "immediately.\n"
    "With --cancelled, the entries come from the history, so this undoes a ctq cancel. Each is restored once, and the "
    "entries of an object keep their original order. If the history cannot show that order, they are skipped. An entry "
    "that was delayed is delayed again. An entry is omitted if a run of its request has since started and succeeded.",
    "ctq retry replication --task transmitaip\n"
    "ctq retry replication --cancelled --since 1h",
    make_command<RetryCommand>,
};

}  // namespace ctq::cli
