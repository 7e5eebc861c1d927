#include <csignal>

#include "cli/command.hpp"
#include "cli/input/line_batcher.hpp"
#include "cli/object_list.hpp"
#include "cli/retry_loop.hpp"
#include "cli/stream_committer.hpp"
#include "cli/typo_checker.hpp"
#include "entry/syntax.hpp"
#include "history/due_objects.hpp"
#include "os/spool.hpp"
#include "os/system.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

std::string require_valid_field(std::string_view field_name, std::string text) {
    if (const auto result = validate_field(text); !result)
        throw_error(ErrorKind::invalid_data, "invalid {} {}: {}; nothing was enqueued", field_name, quote(text),
                    result.error());
    return text;
}

class EnqueueCommand final : public Command {
public:
    void declare_options(Options& options) override {
        const auto& objects_option =
            object_list_.declare_options(options, "Read the objects from a file, one per line; - is standard input.");
        const auto& entries_option = options
                                         .add_string("--entries", "FILE", entries_path_,
                                                     "Read whole user|ticket|task|object lines; - is standard input.")
                                         .exclude_option(objects_option);
        options
            .add_string(
                "--user", "U", user_,
                "The entries' first field, which names the requester. Default: $CTQ_USER, $USER, $LOGNAME, or unknown.")
            .exclude_option(entries_option);
        options
            .add_nonempty_string(
                "--ticket", "T", ticket_,
                "The entries' second field, which is any text. You can select them by it later. Default: the "
                "time in milliseconds.")
            .exclude_option(entries_option);
        const auto& within_option = options
                                        .add_duration("--unless-done-within", unless_done_within_,
                                                      "Skip objects for which these tasks are pending, or succeeded or "
                                                      "were released within this duration.")
                                        .exclude_option(entries_option);
        options
            .add_integer("--limit", "N", limit_, 0, INT64_MAX,
                         "With --unless-done-within, add at most N objects: first those that were never attempted, "
                         "then the least recently attempted.")
            .require_option(within_option);
        const auto& delay_option =
            options.add_duration("--delay", delay_, "The entries join the queue only after this duration.");
        options
            .add_time_spec(
                "--at", due_spec_,
                "The entries join the queue only at this ISO date or time, which is UTC unless it names an offset.")
            .exclude_option(delay_option);
        const auto& wait_option = options.add_duration(
            "--wait", wait_timeout_,
            "If the queue is at its capacity, wait up to this duration for free capacity. This does "
            "not wait for the entries to be run; ctq wait does that.");
        const auto& dry_run_option =
            options.add_flag("--dry-run", is_dry_run_, "Only print the entries that would be added.");
        options
            .add_flag("--stream", is_streamed_,
                      "Add the lines of --objects or --entries as they arrive, and skip invalid ones.")
            .exclude_option(within_option)
            .exclude_option(wait_option)
            .exclude_option(dry_run_option);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        check_usage(arguments);
        const std::string& queue = arguments.operands[0];
        check_queue_name(queue);
        typo_checker_.emplace(context.config());
        due_at_ = resolve_due_time(context);
        if (is_streamed_) return stream_entries(context, arguments.operands);

        // All input is spooled and validated before the queue is locked, so a slow producer blocks no other process.
        spool_ =
            os::Spool([&] { return due_at_ || is_dry_run_ ? "" : context.get_store().get_spool_directory(queue); });
        collect_entries(context, arguments.operands);
        status_line_.clear();
        input_errors_.throw_if_any();
        if (inventory_) spool_due_objects(context, queue);

        const EnqueuePayload payload = make_spooled_payload();
        Store& store = context.get_store();
        if (is_dry_run_) {
            print_typo_warnings(context, queue);
            payload.write_lines(context.output.make_sink());
            return ExitCode::ok;
        }
        // The capacity limits the pending entries, and a delayed entry is not one yet.
        const bool is_delayed = due_at_ && *due_at_ > store.now();
        const auto capacity =
            payload.entry_count == 0 || is_delayed ? std::nullopt : context.config().get_queue_config(queue).capacity;
        if (capacity && payload.entry_count > *capacity) {
            throw_error(ErrorKind::queue_full,
                        "cannot add {} to queue {}: its capacity is only {}; split them over several enqueues",
                        format_entry_count(payload.entry_count), quote(queue), *capacity);
        }
        print_typo_warnings(context, queue);
        if (!retry_until_timeout(store, queue, wait_timeout_,
                                 [&] { return store.enqueue(queue, payload, capacity); })) {
            throw_error(ErrorKind::queue_full,
                        "queue {} is full: {} more would exceed its capacity of {}; nothing was enqueued; retry later, "
                        "or use --wait",
                        quote(queue), payload.entry_count, *capacity);
        }
        const std::string ticket = entries_path_ || payload.entry_count == 0
                                       ? ""
                                       : " with ticket " + quote_for_shell(Entry(line_prefix_).ticket_field());
        context.print_info(fmt::format("added {} to {}{}{}", format_entry_count(payload.entry_count), quote(queue),
                                       ticket, due_at_ ? ", due at " + format_timestamp(*due_at_) : ""));
        return ExitCode::ok;
    }

private:
    ExitCode stream_entries(Context& context, const StringList& operands) {
        // The signals are blocked only after the file is open, because opening a FIFO waits for its writer.
        const os::File file = os::File::open_input(get_input_path().value());
        const os::SignalReader stop_signals({SIGTERM, SIGINT, SIGHUP});
        LineBatcher batcher(file, object_list_.get_terminator().value_or('\n'), stop_signals);
        StreamCommitter committer(context, operands[0], stop_signals);
        set_line_prefix(operands);
        print_typo_warnings(context, operands[0]);
        input_errors_.report_immediately(context.make_warning_handler());
        // `--delay` counts from each line's arrival. The store is not asked again, as it may be unreachable then.
        Time previous_batch_time = os::now();
        uint64_t entry_count = 0;
        for (std::string_view lines; !(lines = batcher.read_batch()).empty();) {
            const Time now = os::now();
            if (delay_) due_at_.value() += now - std::exchange(previous_batch_time, now);
            set_line_prefix(operands);
            spool_ = os::Spool();
            read_input({file.path(), make_string_source(lines), input_errors_, batcher.preceding_line_count()});
            committer.commit_payload(make_spooled_payload());
            entry_count += spool_.line_count();
        }
        if (!batcher.partial_line().empty())
            context.print_warning(
                fmt::format("the unfinished line {} was not enqueued", quote(batcher.partial_line())));
        context.print_info(fmt::format("added {} to {}", format_entry_count(entry_count), quote(operands[0])));
        if (input_errors_.error_count() == 0) return ExitCode::ok;
        throw_error(ErrorKind::invalid_data, "skipped {}",
                    format_count(input_errors_.error_count(), "invalid line", "invalid lines"));
    }

    const std::optional<std::string>& get_input_path() const {
        return entries_path_ ? entries_path_ : object_list_.path();
    }

    bool can_stream() const { return entries_path_ || object_list_.get_terminator(); }

    EnqueuePayload make_spooled_payload() {
        EnqueuePayload payload = spool_.make_payload();
        payload.due_at = due_at_;
        payload.has_submit_times = !ticket_ && !entries_path_;
        return payload;
    }

    void print_typo_warnings(Context& context, const std::string& queue) {
        for (const std::string& warning : typo_checker_->collect_warnings(context.get_store(), queue))
            context.print_warning(warning);
    }

    void set_line_prefix(const StringList& operands) {
        if (entries_path_) return;
        line_prefix_ = make_line_prefix(operands[1]);
        typo_checker_->check_task_list(Entry(line_prefix_).tasks());
    }

    void check_usage(const Arguments& arguments) const {
        if (is_streamed_ && !can_stream())
            throw_error(ErrorKind::usage,
                        "--stream needs --entries, or --objects with a plain list and not a CSV file");
        if (entries_path_) return arguments.expect_operand_count(1, 1, "only a queue with --entries");
        if (object_list_.path()) return arguments.expect_operand_count(2, 2, "a queue and tasks with --objects");
        arguments.expect_operand_count(3, SIZE_MAX, "a queue, tasks and objects, or --objects or --entries");
    }

    /// Returns the time that `--delay` or `--at` specifies, by the store's clock, or nothing if the entries are not
    /// delayed.
    std::optional<Time> resolve_due_time(Context& context) const {
        if (!delay_ && !due_spec_) return std::nullopt;
        const Time now = context.get_store().now();
        if (delay_) return now + *delay_;
        // A duration given to `--at` counts forwards.
        if (due_spec_->age) return now + *due_spec_->age;
        const Time due_at = due_spec_->first_instant;
        if (due_at + 1min < now)
            context.print_warning(
                fmt::format("--at {} has passed, so the entries are due immediately", format_timestamp(due_at)));
        return to_optional_time(due_at);
    }

    void collect_entries(const Context& context, const StringList& operands) {
        set_line_prefix(operands);
        if (unless_done_within_) inventory_.emplace();
        if (get_input_path()) return read_file(context, *get_input_path());
        for (const std::string& object : std::span(operands).subspan(2)) {
            if (const auto result = add_object(object); !result) input_errors_.add_error(result.error());
            typo_checker_->check_object_argument(object);
        }
    }

    void spool_due_objects(Context& context, const std::string& queue) {
        if (inventory_.value().empty())
            throw_error(ErrorKind::invalid_data,
                        "the inventory for --unless-done-within has no objects; nothing was enqueued");
        Store& store = context.get_store();
        const history::RollingAudit audit{.queue = queue,
                                          .tasks = split(Entry(line_prefix_).tasks(), ','),
                                          .since = std::max(epoch, store.now() - unless_done_within_.value()),
                                          .max_object_count = static_cast<size_t>(limit_.value_or(INT64_MAX))};
        for (const std::string_view object : history::find_due_objects(store, context.config().effects, *inventory_,
                                                                       audit, context.make_warning_handler()))
            spool_.add_line(line_prefix_, object);
    }

    /// Returns the normalized "user|ticket|tasks|". The default ticket is the later of the current time and `due_at_`,
    /// in milliseconds.
    std::string make_line_prefix(const std::string& tasks) const {
        const std::string user =
            user_ ? *user_
                  : os::get_env("CTQ_USER").value_or(os::get_env("USER").value_or(os::get_env("LOGNAME").value_or("")));
        const std::string line = fmt::format(
            "{}|{}|{}|x", require_valid_field("user", user),
            require_valid_field(
                "ticket", ticket_.value_or(
                              std::to_string(std::max(os::now(), due_at_.value_or(epoch)).time_since_epoch().count()))),
            require_valid_field("task list", tasks));
        // `line` ends in the placeholder object "x", which is removed after validation.
        std::string normalized_line;
        if (normalize_line(line, normalized_line) != ParseError::none)
            throw_error(ErrorKind::invalid_data, "invalid entry: {}; nothing was enqueued", describe_parse_error(line));
        normalized_line.pop_back();
        return normalized_line;
    }

    std::expected<void, std::string> add_object(std::string_view object) {
        if (const auto result = validate_object(line_prefix_, object); !result)
            return std::unexpected(input_errors_.format_object_error(object, result.error()));
        if (inventory_) {
            inventory_->add_object(object);
        } else {
            spool_.add_line(line_prefix_, object);
        }
        return {};
    }

    void read_file(const Context& context, const std::string& path) {
        const os::File file = os::File::open_input(path);
        constexpr Duration stream_hint_delay = 3s;
        bool may_print_hint = os::is_terminal(os::standard_error) && S_ISFIFO(file.get_status().mode) && can_stream() &&
                              !unless_done_within_;
        const auto read_chunk = [&](std::span<char> buffer) {
            if (spool_.line_count() > 0 && status_line_.is_update_due())
                status_line_.show_text(fmt::format("read {}", format_entry_count(spool_.line_count())));
            if (may_print_hint && !os::wait_readable({file.descriptor()}, stream_hint_delay)[0]) {
                may_print_hint = false;
                status_line_.clear();
                context.print_info("nothing is added until the input ends; to add lines as they arrive, use --stream");
            }
            return file.read(buffer);
        };
        read_input({file.path(), read_chunk, input_errors_});
    }

    void read_input(const Input& input) {
        if (!entries_path_)
            return object_list_.read_objects(input, [this](std::string_view object) { return add_object(object); });
        read_entries(input, [this](const Entry& entry) {
            typo_checker_->check_task_list(entry.tasks());
            spool_.add_line(entry.line());
        });
    }

    ObjectList object_list_;
    std::optional<std::string> entries_path_, user_, ticket_;
    std::optional<Duration> wait_timeout_, unless_done_within_, delay_;
    std::optional<TimeSpec> due_spec_;
    std::optional<Time> due_at_;
    std::optional<int64_t> limit_;
    bool is_streamed_ = false;
    bool is_dry_run_ = false;
    /// With `--unless-done-within`, holds the objects until the history has been read.
    std::optional<history::Inventory> inventory_;

    std::string line_prefix_;
    InputErrors input_errors_{"nothing was enqueued"};
    std::optional<TypoChecker> typo_checker_;
    os::Spool spool_;
    StatusLine status_line_;
};

}  // namespace

constexpr CommandSpec enqueue_spec{
    "enqueue",
    "Add entries to a queue. The queue is created if it does not exist.",
    "ctq enqueue QUEUE TASKS OBJECT... [--user U] [--ticket T] [--delay D | --at WHEN]\n"
    "ctq enqueue QUEUE TASKS --objects FILE [-0 | --column NAME [--separator C]]\n"
    "ctq enqueue QUEUE TASKS --objects FILE --unless-done-within D [--limit N]\n"
    "ctq enqueue QUEUE --entries FILE\n"
    "ctq enqueue QUEUE (TASKS --objects FILE [-0] | --entries FILE) --stream",
    "TASKS is one task's name, or several joined by commas, which a worker runs in that order. Each object becomes one "
    "entry. Once enqueue has exited 0, the entries survive a power failure. If any line or argument is invalid, "
    "nothing is added. You can enqueue at any time, even while a reader or DSpace holds the queue.\n"
    "If the queue has a capacity and the entries would not fit, nothing is added and the exit code is 75. --wait then "
    "waits for free capacity. To wait until the entries have been run, use ctq wait.\n"
    "With --delay or --at, the entries are stored durably now, but no reader sees them until they are due. They then "
    "join the end of the queue.\n"
    "With --stream, lines are committed as they arrive, for input that never ends. An invalid line is reported and "
    "skipped, and the exit code is then 65. A full queue or an unreachable database is waited for. On SIGTERM or "
    "SIGINT, the whole lines that have been read are committed, also beyond the capacity.\n"
    "With --unless-done-within, only the objects that are due for another check are added, so one line in a crontab "
    "makes a rolling audit. An object is also due if a failure, an error or a destructive task came after its last "
    "success. An empty inventory is exit code 65.",
    "ctq enqueue replication transmitaip 10673/4 10673/5\n"
    "printf 'id,title\\n10673/6,Maps\\n' | ctq enqueue scans vscan --objects - --column id",
    make_command<EnqueueCommand>,
};

}  // namespace ctq::cli
