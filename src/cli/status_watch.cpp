#include "cli/status_watch.hpp"

#include "cli/output/full_screen.hpp"
#include "cli/reconnect_backoff.hpp"
#include "os/system.hpp"
#include "report/status_screen.hpp"

namespace ctq::cli {
namespace {

constexpr Duration redraw_interval = 1s;
/// The delay after a collection of statuses, as a multiple of its duration. It limits the load on a long queue to 5%.
constexpr int collection_delay_factor = 19;

}  // namespace

void watch_status(Context& context, const StatusCollector& collect_statuses) {
    if (!os::is_terminal(os::standard_output) || os::get_env("TERM") == "dumb")
        throw_error(ErrorKind::usage, "--watch requires a terminal as standard output; in a script, use --json");
    FullScreen terminal;
    report::StatusScreen screen;
    ReconnectBackoff backoff;
    // Unset until the first collection has succeeded.
    std::optional<os::SteadyClock::time_point> next_collection_at;
    for (;;) {
        Duration delay = redraw_interval;
        try {
            Store& store = context.get_store();
            if (const auto started_at = os::SteadyClock::now(); started_at >= next_collection_at) {
                report::StoreHealth health;
                std::vector<report::QueueStatus> statuses = collect_statuses(health);
                screen.update_statuses(store, std::move(health), std::move(statuses));
                const auto ended_at = os::SteadyClock::now();
                next_collection_at = ended_at + collection_delay_factor * (ended_at - started_at);
            }
            const std::vector<RunningCommand> commands = WorkerRegistry(store).list_running_commands();
            terminal.show_text(screen.format_screen(commands, store.now()));
            backoff.reset();
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::unavailable || !next_collection_at) throw;
            terminal.show_text("Reconnecting\n" + indent_lines(escape_control_characters(error.what()), "  "));
            context.close_store();
            delay = backoff.get_next_delay(error);
        }
        os::sleep_for(delay);
    }
}

}  // namespace ctq::cli
