#include "cli/command.hpp"
#include "cli/selection.hpp"
#include "cli/unique_printer.hpp"
#include "report/waiting_entries.hpp"

namespace ctq::cli {
namespace {

class PeekCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        print_options_.declare_options(options);
        options.add_flag("--waiting", list_waiting_,
                         "List the entries that cannot start yet instead, with their attempts, due time and reason.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_single_queue();
        const std::string& queue = arguments.operands[0];
        context.check_queue(queue);
        selection_.load_objects();
        if (list_waiting_) {
            print_waiting_entries(context, queue);
        } else {
            print_pending_entries(context, queue);
        }
        selection_.warn_if_unmatched(context, fmt::format("pending entry of queue {}", quote(queue)));
        return ExitCode::ok;
    }

private:
    void print_pending_entries(Context& context, const std::string& queue) const {
        UniquePrinter printer(context.config(), queue, print_options_, context.output);
        const auto print_block = [&](std::span<ScannedEntry> block) {
            return selection_.empty() ? printer.print_block(block) : printer.print_selected_entries(block, selection_);
        };
        context.get_store().scan_pending(queue, print_block, context.make_warning_handler());
    }

    void print_waiting_entries(Context& context, const std::string& queue) const {
        Store& store = context.get_store();
        const report::WaitingQuery query{
            .queue = queue,
            .window = context.config().get_queue_config(queue).window,
            .matches_entry = [this](const Entry& entry) { return selection_.select_entry(entry); },
            .limit = static_cast<size_t>(print_options_.limit.value_or(INT64_MAX))};
        const auto waiting_entries = report::find_waiting_entries(store, store, query, context.make_warning_handler());
        report::print_waiting_entries(context.output.make_sink(), waiting_entries, store.now(), print_options_.json);
    }

    Selection selection_;
    PrintOptions print_options_{.shows_current_task = true};
    bool list_waiting_ = false;
};

}  // namespace

constexpr CommandSpec peek_spec{
    "peek",
    "Print a queue's unique entries without reserving them.",
    "ctq peek QUEUE [SELECTION] [--limit N] [--keep-duplicates] [--json]\n"
    "ctq peek QUEUE --waiting [SELECTION] [--limit N] [--json]",
    "This shows what ctq dequeue would print if the queue were not held. It needs only read access, and blocks no "
    "other process. With a selection, a duplicate is printed if its original is not selected.\n"
    "With --json, the key task is the task that the entry is at. On a terminal, that task follows the line of an entry "
    "that has finished its first task.\n"
    "With --waiting, it lists the entries that cannot start yet: those that are delayed, those that are backing off "
    "after an error, those whose object has a barrier, and those that a paused task or a closed window blocks. With "
    "--json, these have the additional keys state, "
    "attempts, due and reason.",
    "ctq peek replication --limit 10",
    make_command<PeekCommand>,
};

}  // namespace ctq::cli
