#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "cli/command.hpp"
#include "cli/directory_history.hpp"
#include "cli/selection.hpp"
#include "cli/time_range_options.hpp"
#include "os/system.hpp"
#include "report/event_printer.hpp"
#include "report/premis_writer.hpp"

namespace ctq::cli {
namespace {

std::expected<void, std::string> validate_outcome_name(const std::string& name) {
    if (std::ranges::contains(outcome_names, name)) return {};
    return std::unexpected(fmt::format("expected one of {}, not {}", fmt::join(outcome_names, ", "), quote(name)));
}

class LogCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_string_list("--outcome", "O", outcomes_, "Only events with this outcome. May be repeated.")
            .set_validator(validate_outcome_name);
        time_range_.declare_options(options);
        options.add_integer("--last", "N", last_count_, 0, INT64_MAX, "Only the last N events.");
        const auto& follow_option =
            options.add_flag("-f,--follow", should_follow_, "Keep printing new events, until interrupted or --until.");
        const auto& json_option = options.add_flag("--json", as_json_, "One JSON object per line.");
        const auto& csv_option =
            options.add_flag("--csv", as_csv_, "CSV with a header, for a spreadsheet.").exclude_option(json_option);
        options.add_flag("--premis", as_premis_, "A PREMIS 3.0 document of the work on objects.")
            .exclude_option(json_option)
            .exclude_option(csv_option)
            .exclude_option(follow_option);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        query_ = time_range_.make_query(context.get_store().now());
        selection_.load_objects();
        query_.objects = selection_.get_object_filter();
        query_.matches_filter = [this](const Event& event) { return matches_filter(event); };
        warn_about_directory_history(context, arguments.operands, context.make_warning_handler());
        open_readers(context, context.resolve_queues(arguments.operands));
        if (as_premis_) return write_premis(context);

        using Format = report::EventPrinter::Format;
        const Format text_format = arguments.operands.size() == 1 ? Format::text : Format::text_with_queue;
        report::EventPrinter printer(as_json_  ? Format::json
                                     : as_csv_ ? Format::csv
                                               : text_format,
                                     context.output.make_sink());
        const auto print_event = [&](const std::string& queue, const Event& event) {
            printer.print_event(queue, event);
        };
        visit_past_events(print_event);
        if (!should_follow_) selection_.warn_if_unmatched(context, "event");
        while (should_follow_ && context.get_store().now() <= query_.until) {
            context.output.flush();
            os::sleep_for(200ms);
            for (auto& [queue, reader] : readers_) reader.reload_index();
            if (arguments.operands.empty()) open_readers(context, context.get_store().list_queues());
            merge_histories(print_event);
        }
        return ExitCode::ok;
    }

private:
    using EventVisitor = std::function<void(const std::string& queue, const Event&)>;

    ExitCode write_premis(Context& context) {
        if (readers_.empty())
            throw_error(ErrorKind::not_found, "cannot write a PREMIS document: {} has no queue",
                        context.get_store().describe_location());
        report::PremisWriter writer(context.config(), context.output.make_sink());
        visit_past_events([&](const std::string& queue, const Event& event) { writer.add_event(queue, event); });
        writer.finish_document(get_keys(readers_));
        selection_.warn_if_unmatched(context, "event");
        return ExitCode::ok;
    }

    bool matches_filter(const Event& event) const {
        if (!outcomes_.empty() && !std::ranges::contains(outcomes_, to_string(event.outcome))) return false;
        return selection_.empty() || selection_.select_event(event);
    }

    void open_readers(Context& context, const StringList& queues) {
        for (const std::string& queue : queues)
            readers_.try_emplace(queue, context.get_store(), queue, query_, context.make_warning_handler());
    }

    /// Visits the unread events of all `readers_`, merged by time.
    void merge_histories(const EventVisitor& visit_event) {
        struct Cursor {
            const std::string* queue;
            history::Reader* reader;
            const Event* event;
        };
        std::vector<Cursor> cursors;
        for (auto& [queue, reader] : readers_) {
            if (const Event* event = reader.read_next()) cursors.push_back({&queue, &reader, event});
        }
        while (!cursors.empty()) {
            const auto cursor = std::ranges::min_element(
                cursors, [](const Cursor& left, const Cursor& right) { return left.event->time < right.event->time; });
            visit_event(*cursor->queue, *cursor->event);
            cursor->event = cursor->reader->read_next();
            if (cursor->event == nullptr) cursors.erase(cursor);
        }
    }

    /// Visits all events, or the last `last_count_` of all queues together. Those are buffered as encoded records,
    /// because an `Event` is valid only until its reader's next read.
    void visit_past_events(const EventVisitor& visit_event) {
        if (!last_count_) return merge_histories(visit_event);
        const auto event_count = static_cast<uint64_t>(*last_count_);
        for (auto& [queue, reader] : readers_) reader.skip_to_last(event_count);
        std::deque<std::pair<const std::string*, std::string>> last_events;
        merge_histories([&](const std::string& queue, const Event& event) {
            append_event_record(last_events.emplace_back(&queue, "").second, event);
            if (last_events.size() > event_count) last_events.pop_front();
        });
        EventParser parser;
        for (const auto& [queue, record] : last_events) visit_event(*queue, parser.parse(RecordReader(record)));
    }

    Selection selection_;
    StringList outcomes_;
    TimeRangeOptions time_range_;
    std::optional<int64_t> last_count_;
    bool should_follow_ = false;
    bool as_json_ = false;
    bool as_csv_ = false;
    bool as_premis_ = false;
    history::Query query_;
    std::map<std::string, history::Reader> readers_;
};

}  // namespace

constexpr CommandSpec log_spec{
    "log",
    "Show the history of some queues or of all, oldest first.",
    "ctq log [QUEUE...] [SELECTION] [--outcome O] [--json | --csv | --premis]\n"
    "ctq log [QUEUE...] [--since WHEN] [--until WHEN] [--last N] [--follow]",
    "The outcome of a task is success, skip, fail, error, later or unconfirmed. Operator actions are listed too, with "
    "the account: an entry is cancelled, released, retried or killed, and a queue is paused, resumed or unlocked.\n"
    "--task selects the events of that task, and not those of the other tasks in an entry's list.\n"
    "The history is kept indefinitely, unless the queue has keep_history. If the output may be incomplete, a message "
    "on standard error says why.",
    "ctq log replication --since 24h --object 10673/4\n"
    "ctq log --outcome fail --outcome error --since 2027-01-01 --csv",
    make_command<LogCommand>,
};

}  // namespace ctq::cli
