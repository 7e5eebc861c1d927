#include <csignal>

#include "cli/command.hpp"
#include "cli/reconnect_backoff.hpp"
#include "os/process.hpp"
#include "os/system.hpp"
#include "queue/forward.hpp"
#include "store/files/file_store.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

class ForwardCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--watch", should_watch_,
                         "Keep running, and forward new entries as they arrive. Retry while the database is "
                         "unavailable.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, SIZE_MAX, "a queue");
        if (context.database_url().empty())
            throw_error(
                ErrorKind::usage,
                "cannot forward: no database is selected; pass --database, or set database in the configuration");
        const auto file_store = files::open_store(context.get_directory(), context.make_store_options());
        for (const std::string& queue : arguments.operands) {
            check_queue_name(queue);
            if (!should_watch_) context.check_queue(queue, *file_store);
        }
        if (!should_watch_) return forward_queues(context, *file_store, arguments.operands);

        const os::SignalReader signals({SIGTERM, SIGINT, SIGHUP});
        const auto watcher = file_store->watch_queues(arguments.operands);
        while (!signals.read_signal()) {
            const ExitCode exit_code = forward_queues(context, *file_store, arguments.operands);
            if (exit_code == ExitCode::config) return exit_code;
            if (exit_code != ExitCode::ok) os::wait_readable({signals.descriptor()}, retry_delay_);
            if (exit_code == ExitCode::ok)
                os::wait_readable({signals.descriptor(), watcher->descriptor()}, QueueWatcher::max_poll_interval);
            watcher->poll_changed_queues();
        }
        return ExitCode::ok;
    }

private:
    /// Forwards each of `queues`, continuing after errors other than a rejected login. Returns the exit code of the
    /// last error.
    ExitCode forward_queues(const Context& context, Store& file_store, const StringList& queues) {
        ExitCode exit_code = ExitCode::ok;
        for (const std::string& queue : queues) {
            try {
                if (!target_) target_ = open_database(context.database_url(), context.make_store_options());
                if (const uint64_t entry_count = forward_queue(file_store, *target_, queue))
                    context.print_info(
                        fmt::format("forwarded {} of {}", format_entry_count(entry_count), quote(queue)));
                last_error_by_queue_.erase(queue);
                backoff_.reset();
            } catch (const Error& error) {
                // Reconnect on the next attempt.
                if (error.kind() == ErrorKind::unavailable) target_.reset();
                exit_code = to_exit_code(error.kind());
                if (std::exchange(last_error_by_queue_[queue], exit_code) != exit_code)
                    context.print_warning(error.what());
                retry_delay_ = backoff_.get_next_delay(error);
                if (ReconnectBackoff::is_login_rejected(error)) break;
            }
        }
        return exit_code;
    }

    bool should_watch_ = false;
    std::unique_ptr<ForwardTarget> target_;
    ReconnectBackoff backoff_;
    Duration retry_delay_{};
    /// An error is printed only if its exit code differs from this one, so that an outage is reported once.
    std::map<std::string, ExitCode> last_error_by_queue_;
};

}  // namespace

constexpr CommandSpec forward_spec{
    "forward",
    "Move entries from the queue directory into the database.",
    "ctq forward QUEUE... [--watch]",
    "DSpace can only write to files. This makes the entries that it writes on one machine available to the workers on "
    "all machines. Entries leave the files only after the database has committed them, and nothing is added twice even "
    "if this command is killed. An entry keeps its finished tasks and its attempts. While the database is unavailable, "
    "the entries stay in the files.",
    "ctq forward replication --watch --database postgresql://ctq@db/ctq",
    make_command<ForwardCommand>,
};

}  // namespace ctq::cli
