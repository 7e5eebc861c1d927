#include "cli/command.hpp"
#include "cli/comment_option.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

class PauseCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_duration("--for", duration_,
                             "End the pause after this duration. Default: when you run ctq resume.");
        options.add_flag("--all", select_all_, "Pause every queue.");
        declare_comment_option(options);
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        if (select_all_ && arguments.operands.empty()) {
            // Create the configured queues that do not exist yet, because they may get their first entry during the
            // pause.
            for (const auto& [queue, settings] : context.config().queues) {
                if (!context.get_store().has_queue(queue)) context.get_store().enqueue(queue, {}, std::nullopt);
            }
        }
        return context.for_each_selected_queue(arguments.operands, select_all_, [&](const std::string& queue) {
            const Time paused_until = duration_ ? context.get_store().now() + *duration_ : infinite_future;
            if (select_all_ && context.get_store().get_queue_state(queue).paused_until > paused_until)
                return context.print_info(
                    fmt::format("queue {} is already paused for longer; its pause is unchanged", quote(queue)));
            context.get_store().set_pause(queue, paused_until);
            context.record_action(queue, Outcome::paused, duration_ ? "for " + format_duration(*duration_) : "");
            context.print_info(fmt::format("paused {} {}", quote(queue),
                                           duration_ ? "for " + format_duration(*duration_)
                                                     : "until you run: ctq resume " + quote_for_shell(queue)));
        });
    }

private:
    std::optional<Duration> duration_;
    bool select_all_ = false;
};

}  // namespace

constexpr CommandSpec pause_spec{
    "pause",
    "Suspend the processing of a queue.",
    "ctq pause (QUEUE | --all) [--for D]",
    "Workers let their running tasks finish, and start no new ones. ctq dequeue exits 75. Scripts can still add "
    "entries. DSpace's own reader, dspace curate -q, ignores the pause.\n"
    "A new pause of a named queue replaces its current pause. With --all, a queue that is already paused for longer "
    "keeps its pause.",
    "ctq pause replication --for 6h",
    make_command<PauseCommand>,
};

}  // namespace ctq::cli
