#include "cli/command.hpp"
#include "cli/directory_history.hpp"
#include "cli/selection.hpp"
#include "entry/syntax.hpp"
#include "history/event.hpp"
#include "history/failed_list.hpp"
#include "report/json_writer.hpp"
#include "util/duration.hpp"
#include "util/lines.hpp"

namespace ctq::cli {
namespace {

class FailedCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_flag("--rejected", use_rejected_list_,
                         "Print the invalid lines that were moved out of the queue instead, byte for byte.");
        options.add_flag("--json", as_json_, "One JSON object per line.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        covers_all_queues_ = arguments.operands.empty();
        if (!covers_all_queues_) arguments.expect_single_queue();
        warn_about_directory_history(context, arguments.operands, context.make_warning_handler());
        const StringList queues = context.resolve_queues(arguments.operands);
        selection_.load_objects();
        const ExitCode exit_code = context.for_each_queue(queues, [&](const std::string& queue) {
            if (use_rejected_list_) {
                print_rejected_lines(context.output, queue, context.get_store().read_list(queue, SideList::rejected));
            } else {
                print_failed_entries(context, queue, context.get_store().read_list(queue, SideList::failed));
            }
        });
        selection_.warn_if_unmatched(context,
                                     fmt::format("{}{}", use_rejected_list_ ? "rejected line" : "failed entry",
                                                 covers_all_queues_ ? "" : " of queue " + quote(queues.front())));
        return exit_code;
    }

private:
    std::string get_line_prefix(const std::string& queue) const { return covers_all_queues_ ? queue + ": " : ""; }

    void print_failed_entries(Context& context, const std::string& queue, const Source& source) const {
        const auto on_corrupt_record = [&](std::string_view line) {
            context.print_warning(fmt::format("{}the failed list has a corrupt record: {}", get_line_prefix(queue),
                                              quote(consume_token(line, '\n'))));
        };
        const auto failed_list =
            history::load_failed_list(source, context.config().effects, {.on_corrupt_record = on_corrupt_record});
        report::JsonWriter json(context.output.make_sink());
        failed_list.for_each_failure([&](const Event& event, const history::FailedList::Item& /*item*/) {
            if (!selection_.select_entry(event.entry)) return;
            if (as_json_) {
                json.write_line([&] {
                    json.write_field("queue", queue);
                    json.write_event_fields(event);
                });
            } else {
                context.output.write_line(get_line_prefix(queue).append(event.entry.line()));
                context.output.write_line(fmt::format("    {}  {}", format_timestamp(event.time),
                                                      escape_control_characters(format_event_summary(event))));
                context.output.write(indent_lines(escape_control_characters(event.output), "    | "));
            }
        });
    }

    void print_rejected_lines(Output& output, const std::string& queue, const Source& source) const {
        if (!as_json_ && !covers_all_queues_ && selection_.empty())
            return copy_all(source, [&](std::string_view bytes) { output.write(bytes); });
        report::JsonWriter json(output.make_sink());
        const auto print_line = [&](std::string_view line) {
            if (!selection_.select_invalid_line(line)) return;
            if (!as_json_) return output.write_line(get_line_prefix(queue).append(line));
            const std::string reason = describe_parse_error(line);
            json.write_line([&] {
                json.write_field("queue", queue);
                json.write_field("line", line);
                json.write_hex_if_not_utf8(line);
                json.write_field("reason", reason.empty() ? "it had no line end, and may have been cut" : reason);
            });
        };
        for_each_line(source, print_line, 16 * max_line_bytes);
    }

    Selection selection_;
    bool covers_all_queues_ = false;
    bool use_rejected_list_ = false;
    bool as_json_ = false;
};

}  // namespace

constexpr CommandSpec failed_spec{
    "failed",
    "Show the entries that have failed permanently, or the lines that were rejected.",
    "ctq failed [QUEUE] [SELECTION] [--rejected] [--json]",
    "Each request is listed once, with its latest failure: the time, the reason, and the start and end of the task's "
    "output. It stays on the list until the same request succeeds, or until you run ctq retry or ctq cancel --failed.\n"
    "Without a queue, this covers all queues, and prints the queue's name before each entry.\n"
    "Rejected lines were in a queue's files, but are not valid entries. You can correct them and give them to ctq "
    "enqueue --entries. With --json, each comes with the reason, and is truncated at 1 MiB.",
    "ctq failed replication\n"
    "ctq failed replication --rejected --json",
    make_command<FailedCommand>,
};

}  // namespace ctq::cli
