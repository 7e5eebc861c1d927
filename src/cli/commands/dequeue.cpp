#include "cli/command.hpp"
#include "cli/holder_options.hpp"
#include "cli/retry_loop.hpp"
#include "cli/unique_printer.hpp"
#include "coordination/lock_holder.hpp"
#include "os/process.hpp"
#include "queue/tickets.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

class DequeueCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_integer(
            "--ticket", "N", ticket_number_, INT64_MIN, INT64_MAX,
            "The ticket number that identifies this reservation. Default: a unique number, which is printed on "
            "standard error.");
        options.add_duration("--lease", holder_options_.lifetime,
                             "The ticket expires after this duration. The entries then stay in the queue.");
        options.add_integer("--owner", "PID", holder_options_.owner_pid, 1, INT32_MAX,
                            "The ticket ends when this process exits. The entries then stay in the queue.");
        options.add_duration("--wait", wait_timeout_, "Wait up to this duration for entries to become available.");
        print_options_.declare_options(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, 1, "a queue");
        queue_ = arguments.operands[0];
        if (arguments.command && holder_options_.lifetime) {
            throw_error(
                ErrorKind::usage,
                "--lease cannot be combined with -- COMMAND, because the ticket lasts until the command exits; to set "
                "a timeout, use: -- timeout 1h COMMAND");
        }
        holder_options_.resolve_owner();
        const bool has_queue = context.check_queue(queue_);
        Store& store = context.get_store();

        std::unique_ptr<Reservation> reservation;
        const auto reserve_if_ready = [&] {
            try {
                if (has_deliverable_entry(store, queue_)) reservation = reserve_queue(store);
            } catch (const Error& error) {
                if (!error.is_busy() && error.kind() != ErrorKind::paused) throw;
            }
            return reservation != nullptr;
        };
        // After a timeout, a last attempt reports why the queue is unavailable, or delivers an empty ticket.
        if (!wait_timeout_ || !retry_until_timeout(store, queue_, wait_timeout_, reserve_if_ready)) {
            if (has_queue || store.has_queue(queue_)) reservation = reserve_queue(store);
        }
        if (!reservation) {
            // The queue is configured but does not exist. It reads as empty, and is not created.
            if (!arguments.command) print_ticket(context, ticket_number_.value_or(generate_ticket_number()), 0);
            return ExitCode::ok;
        }
        return arguments.command ? run_child_command(context, *reservation, *arguments.command)
                                 : print_entries(context, *reservation);
    }

private:
    std::unique_ptr<Reservation> reserve_queue(Store& store) {
        const Time now = store.now();
        if (const auto paused_until = store.get_queue_state(queue_).paused_until; paused_until > now)
            throw make_queue_paused_error(queue_, *paused_until, now);
        ticket_ = {ticket_number_.value_or(generate_ticket_number()), make_process_holder(HolderKind::dequeue, now)};
        return store.reserve_queue(queue_, ticket_);
    }

    /// Writes the unique entries to `output`, and returns their number.
    uint64_t write_entries(const Context& context, Reservation& reservation, Output& output) const {
        UniquePrinter printer(context.config(), queue_, print_options_, output);
        try {
            reservation.scan_entries([&](std::span<ScannedEntry> block) {
                printer.print_block(block);
                return true;
            });
            output.flush();
        } catch (const BrokenPipe&) {
            throw_error(
                ErrorKind::io,
                "cannot write all the entries of queue {}: the reader closed the pipe; no ticket was taken; use "
                "--limit for fewer entries, or ctq peek to inspect the queue",
                quote(queue_));
        }
        return printer.printed_count();
    }

    ExitCode print_entries(Context& context, Reservation& reservation) const {
        const uint64_t entry_count = write_entries(context, reservation, context.output);
        // Detach only after the output is flushed: until then, an error or a crash releases the ticket.
        reservation.detach_from_process(
            holder_options_.make_detached_holder(ticket_.holder, context.get_store().now()));
        print_ticket(context, ticket_.number, entry_count);
        return ExitCode::ok;
    }

    void print_ticket(const Context& context, int64_t ticket_number, uint64_t entry_count) const {
        const std::string message =
            fmt::format("ticket {0} holds {1}; when they are done: ctq release {2} {0} --remove", ticket_number,
                        format_entry_count(entry_count), quote_for_shell(queue_));
        // A generated ticket number is printed even without a terminal, because `ctq release` needs it.
        if (ticket_number_) {
            context.print_info(message);
        } else {
            context.print_warning(message);
        }
    }

    /// Runs `command` with the entries as its standard input, and removes them if it succeeds. The input is an
    /// in-memory file, not a pipe, so that it has no truncated line even if this process is killed.
    ExitCode run_child_command(Context& context, Reservation& reservation, const StringList& command) const {
        const os::File input = os::File::create_in_memory();
        Output output(input.descriptor());
        int exit_status = 0;
        if (write_entries(context, reservation, output) > 0) {
            input.rewind();
            exit_status = os::run_in_foreground(command, context.make_child_environment(), input.descriptor(),
                                                reservation.get_liveness_fd());
        }
        // The child shares the file offset with this process, so the offset shows how much it has read.
        if (exit_status == 0 && input.get_position() < input.size()) {
            throw_error(
                ErrorKind::io,
                "{} did not read all of its standard input, so nothing was removed from queue {}; use --limit for "
                "fewer entries, or ctq peek to inspect the queue. It must read standard input itself, as '-', and not "
                "open /dev/stdin",
                quote(command.front()), quote(queue_));
        }
        if (exit_status == 0) {
            reservation.remove_delivered();
            context.prune_history(queue_);
        }
        return static_cast<ExitCode>(exit_status);
    }

    std::optional<int64_t> ticket_number_;
    std::optional<Duration> wait_timeout_;
    HolderOptions holder_options_;
    PrintOptions print_options_;

    std::string queue_;
    Ticket ticket_;
};

}  // namespace

constexpr CommandSpec dequeue_spec{
    "dequeue",
    "Reserve a queue under a ticket, and print its unique entries.",
    "ctq dequeue QUEUE [--ticket N] [--limit N] [--lease D] [--owner PID] [--wait D]\n"
    "ctq dequeue QUEUE [options] -- COMMAND...",
    "The ticket is a number that identifies your exclusive reservation of the queue. It is unrelated to the second "
    "field of an entry. While it is active, other readers exit 75, but scripts can still add entries. The entries stay "
    "in the queue until you run ctq release with --remove, so nothing is lost if your script dies.\n"
    "The ticket stays active after this command exits. It ends at ctq release, when its --lease expires, or when its "
    "--owner exits. In a script, use --ticket $$ --owner $$. If the queue is empty, the ticket holds no entries and "
    "blocks no other reader. If the entries cannot all be printed, no ticket is left behind.\n"
    "With a command after --, the entries are that command's standard input, and the ticket lasts as long as the "
    "command runs. If it exits 0, the entries are removed. Otherwise they stay, and dequeue exits with the command's "
    "code. If the command leaves some of its input unread, nothing is removed and the exit code is 74. An empty queue "
    "runs no command, and --lease cannot be used. To get an outcome for each entry, use ctq-worker QUEUE -- COMMAND "
    "instead.",
    "ctq dequeue replication --ticket $$ --owner $$ > todo\n"
    "ctq release replication $$ --remove\n"
    "ctq dequeue scans --limit 100 -- wc -l",
    make_command<DequeueCommand>,
};

}  // namespace ctq::cli
