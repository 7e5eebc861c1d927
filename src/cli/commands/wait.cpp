#include <algorithm>

#include "cli/command.hpp"
#include "cli/selection.hpp"
#include "history/failed_list.hpp"
#include "history/outcome_search.hpp"
#include "os/system.hpp"
#include "util/hash.hpp"

namespace ctq::cli {
namespace {

class WaitCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_duration("--timeout", timeout_, "Exit 75 after this duration. Default: no timeout.");
        options.add_time_spec("--since", since_,
                              "Ignore entries that ended before this: a duration before now, or an ISO date or time.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_single_queue();
        selection_.load_objects();
        queue_ = arguments.operands[0];
        context.check_queue(queue_);
        if (timeout_) deadline_ = os::SteadyClock::now() + *timeout_;

        Store& store = context.get_store();
        StringList warnings;
        history::OutcomeSearch search = make_search(store);
        search.warn = [&](const std::string& message) { warnings.push_back(message); };
        search.expected_line_hashes = wait_for_entries(store);
        // The failed list has the failures that have been pruned from the history, or that precede `start_sequence`.
        if (const uint64_t failed_count = count_failed_entries(context, search.query.since)) {
            context.print_warning(fmt::format("{} failed; to see why: ctq failed {}", format_entry_count(failed_count),
                                              quote_for_shell(queue_)));
            return ExitCode::failure;
        }
        const auto result = search.search_history(store, queue_);
        if (result.unsuccessful_line) {
            context.print_warning(fmt::format("{} failed or was cancelled; to see why: ctq log {} --object {}",
                                              *result.unsuccessful_line, quote_for_shell(queue_),
                                              quote_for_shell(Entry(*result.unsuccessful_line).object())));
            return ExitCode::failure;
        }
        // Without a selection, the losses in the older history cannot affect the result.
        if (!selection_.empty() || result.is_history_damaged) {
            for (const std::string& message : warnings) context.print_warning(message);
        }
        check_result_is_known(store, result);
        selection_.warn_if_unmatched(context, fmt::format("entry of queue {}, pending or past,", quote(queue_)));
        return ExitCode::ok;
    }

private:
    history::OutcomeSearch make_search(QueueInspector& store) const {
        history::OutcomeSearch search{
            .query = {.since = since_ ? since_->get_start_time(store.now()) : epoch,
                      .objects = selection_.get_object_filter()},
            .is_keyed_by_line = selection_.has_tickets(),
            .check_deadline = [this] { check_deadline("its history has not been searched completely"); }};
        if (!selection_.empty()) {
            search.query.matches_entry = [this](const Entry& entry) {
                return !entry.line().empty() && selection_.select_entry(entry);
            };
        } else if (!since_) {
            search.start_sequence = count_recorded_events(store);
        }
        return search;
    }

    uint64_t count_recorded_events(QueueInspector& store) const {
        history::Reader reader(store, queue_, {}, ignore);
        uint64_t event_count = reader.get_head_position().event_count;
        // A history that only format 2 has written has no head.
        while (event_count == 0 && reader.load_previous_segment()) {
            while (const Event* event = reader.read_next_in_segment()) event_count = event->sequence;
        }
        return event_count;
    }

    void check_deadline(std::string_view cause) const {
        if (os::SteadyClock::now() < deadline_) return;
        throw_error(ErrorKind::timeout, "timed out waiting for queue {}: {} after {}; to see why: ctq status {}",
                    quote(queue_), cause, format_duration(timeout_.value()), quote_for_shell(queue_));
    }

    /// Returns when no selected entry is in the queue. The result has the sorted, unique hashes of the lines that were
    /// in it at the start.
    std::vector<uint64_t> wait_for_entries(QueueInspector& store) const {
        const auto start_time = os::SteadyClock::now();
        std::vector<uint64_t> line_hashes = scan_selected_entries(store, SIZE_MAX);
        for (auto scan_start_time = start_time; !line_hashes.empty();) {
            check_deadline("selected entries are still not done");
            // The interval grows with the time waited and with the duration of a scan, so that polling a long queue
            // leaves the CPU to the workers.
            const auto now = os::SteadyClock::now();
            const auto poll_interval = std::clamp<os::SteadyClock::duration>(
                std::max((now - start_time) / 10, 3 * (now - scan_start_time)), 5ms, 500ms);
            os::sleep_for(std::chrono::ceil<Duration>(std::min(poll_interval, std::max(deadline_, now) - now)));
            scan_start_time = os::SteadyClock::now();
            if (scan_selected_entries(store, 1).empty()) break;
        }
        std::ranges::sort(line_hashes);
        line_hashes.erase(std::ranges::unique(line_hashes).begin(), line_hashes.end());
        return line_hashes;
    }

    /// Returns the hashes of the selected lines in the queue. The scan stops once it has `enough_count` of them.
    std::vector<uint64_t> scan_selected_entries(QueueInspector& store, size_t enough_count) const {
        // A short queue is always scanned whole, so that even `--timeout 0s` gives an answer.
        constexpr size_t min_scanned_count = 65'536;
        std::vector<uint64_t> line_hashes;
        size_t scanned_count = 0;
        store.scan_pending_and_delayed(queue_, [&](std::span<ScannedEntry> block) {
            if (scanned_count >= min_scanned_count) check_deadline("it has not been scanned completely");
            scanned_count += block.size();
            for (const ScannedEntry& pending : block) {
                if (selection_.select_entry(pending.entry)) line_hashes.push_back(hash_bytes(pending.entry.line()));
            }
            return line_hashes.size() < enough_count;
        });
        return line_hashes;
    }

    uint64_t count_failed_entries(Context& context, Time since) const {
        const auto failed_list = history::load_failed_list(context.get_store().read_list(queue_, SideList::failed),
                                                           context.config().effects);
        uint64_t failed_count = 0;
        failed_list.for_each_failure([&](const Event& failure, const history::FailedList::Item& /*item*/) {
            failed_count += failure.time >= since && is_failure_selected(failure) ? 1 : 0;
        });
        return failed_count;
    }

    /// An item's failure also counts for a selection of its container.
    bool is_failure_selected(const Event& failure) const {
        const Entry& entry = failure.entry;
        if (selection_.select_entry(entry)) return true;
        if (failure.parent_object.empty()) return false;
        const std::string parent_line =
            fmt::format("{}|{}|{}|{}", entry.user(), entry.ticket_field(), entry.tasks(), failure.parent_object);
        return selection_.select_entry(Entry(parent_line));
    }

    /// Throws `ErrorKind::invalid_data` if the history cannot show that all selected entries have succeeded.
    void check_result_is_known(QueueInspector& store, const history::OutcomeSearch::Result& result) const {
        std::string cause;
        if (result.is_history_damaged) {
            cause = "its history is damaged; --since limits the search to the newer part";
        } else if (result.unrecorded_count > 0) {
            cause = fmt::format("{} left it without a recorded outcome, as when DSpace reads the queue itself",
                                format_entry_count(result.unrecorded_count));
        } else if (result.is_history_pruned && !selection_.empty() && !result.has_selected_event) {
            cause = "their events may have been pruned";
        } else if (result.is_history_pruned && (!selection_.empty() || since_) &&
                   selection_.may_match_any_entry(history::PrunedEntryFilter(*store.open_history(queue_)))) {
            cause = "a failure or a cancel of one may have been pruned; --since limits the search to the newer part";
        }
        if (!cause.empty())
            throw_error(ErrorKind::invalid_data, "cannot tell whether the entries of queue {} have succeeded: {}",
                        quote(queue_), cause);
    }

    Selection selection_;
    std::optional<Duration> timeout_;
    std::optional<TimeSpec> since_;
    std::string queue_;
    os::SteadyClock::time_point deadline_ = os::SteadyClock::time_point::max();
};

}  // namespace

constexpr CommandSpec wait_spec{
    "wait",
    "Wait until entries are done.",
    "ctq wait QUEUE [SELECTION] [--timeout D] [--since WHEN]",
    "This returns when no selected entry is pending, running, waiting for another attempt or delayed. It runs nothing "
    "itself, so a worker or another reader must do the work.\n"
    "It exits 0 if every selected entry has succeeded, was skipped or was released, itself or as a duplicate through "
    "its original. It exits 1 if one has failed or was cancelled, 65 if the history cannot tell, and 75 if the timeout "
    "expires first. A failure that has been retried with success counts as a success.\n"
    "A selection also covers the entries that ended before the wait began. Without one, only the failed list counts "
    "for those. To wait for one enqueue, give that a --ticket of its own and select by it.",
    "ctq enqueue scans vscan 10673/6 --ticket upload-17\n"
    "ctq-worker scans -- true &\n"
    "ctq wait scans --ticket upload-17 --timeout 10m",
    make_command<WaitCommand>,
};

}  // namespace ctq::cli
