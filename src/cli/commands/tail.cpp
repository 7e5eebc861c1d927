#include <algorithm>
#include <map>
#include <tuple>

#include "cli/command.hpp"
#include "cli/selection.hpp"
#include "coordination/worker_registry.hpp"
#include "os/system.hpp"
#include "worker/rewritten_lines.hpp"

namespace ctq::cli {
namespace {

constexpr size_t initial_line_count = 10;

/// Returns the last `line_count` lines of `text`, or all of it if it has fewer.
std::string_view get_last_lines(std::string_view text, size_t line_count) {
    size_t start_offset = text.size() - (text.ends_with('\n') ? 1 : 0);
    for (; line_count > 0 && start_offset != 0 && start_offset != std::string_view::npos; --line_count)
        start_offset = text.rfind('\n', start_offset - 1);
    return line_count > 0 || start_offset == std::string_view::npos ? text : text.substr(start_offset + 1);
}

class TailCommand final : public Command {
public:
    void declare_options(Options& options) override {
        selection_.declare_options(options);
        options.add_flag("-f,--follow", should_follow_,
                         "Keep printing new output, including that of commands that start later.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        if (!arguments.operands.empty()) {
            arguments.expect_single_queue();
            queue_ = arguments.operands[0];
        }
        selection_.load_objects();
        // This only checks that the queue, or else the queue directory, exists.
        context.resolve_queues(arguments.operands);
        // Wait for one publish cycle, so that the latest output has reached the shared state.
        if (!should_follow_) os::sleep_for(publish_interval + 2 * publish_delay);
        print_new_output(context, true);
        if (!selection_.has_matched())
            context.print_warning(fmt::format("no running entry{} {}", queue_ ? " of queue " + quote(*queue_) : "",
                                              selection_.empty() ? "was found" : "matches the selection"));
        while (should_follow_) {
            context.output.flush();
            os::sleep_for(100ms);
            print_new_output(context, false);
        }
        return ExitCode::ok;
    }

private:
    void print_new_output(Context& context, bool is_first_poll) {
        OutputOffsets next_offsets;
        for (const RunningCommand& command : WorkerRegistry(context.get_store()).list_running_commands()) {
            const OutputOffsets::key_type key(command.started_at, command.queue, command.entries.front());
            const auto is_selected = [&](const std::string& line) { return selection_.select_entry(Entry(line)); };
            if (is_first_poll && command.has_ended) next_offsets[key] = command.output.total_bytes;
            if ((queue_ && command.queue != *queue_) || next_offsets.contains(key) ||
                std::ranges::none_of(command.entries, is_selected))
                continue;
            const OutputTail& output = command.output;
            next_offsets[key] = print_command_output(
                context.output, command,
                is_first_poll ? output.total_bytes - get_last_lines(output.text, initial_line_count).size()
                              : printed_offsets_[key],
                is_first_poll);
        }
        printed_offsets_ = std::move(next_offsets);
    }

    /// Prints the output of `command` from byte `offset`, and returns the offset of the first byte that is not printed.
    uint64_t print_command_output(Output& output, const RunningCommand& command, uint64_t offset,
                                  bool is_first_poll) const {
        const std::string prefix = (queue_ ? "" : command.queue + ": ") + command.describe_objects() + ": ";
        const uint64_t start_offset = command.output.total_bytes - command.output.text.size();
        if (offset < start_offset)
            output.write_line(fmt::format("{}[{} omitted]", prefix, format_size(start_offset - offset)));
        std::string_view text =
            std::string_view(command.output.text).substr(std::max(offset, start_offset) - start_offset);
        // When following, an unterminated last line is deferred, unless it is so long that the `OutputTail` might drop
        // its start. Its earlier versions are skipped.
        const std::string_view last_line = text.substr(text.rfind('\n') + 1);
        const size_t last_version_bytes = last_line.size() - worker::find_last_line_version(last_line);
        const bool defers_last_line =
            should_follow_ && !is_first_poll && !command.has_ended && last_version_bytes < OutputTail::max_bytes / 2;
        const size_t deferred_bytes = defers_last_line ? last_version_bytes : 0;
        if (defers_last_line) text.remove_suffix(last_line.size());
        output.write(indent_lines(worker::collapse_rewritten_lines(text), prefix));
        return command.output.total_bytes - deferred_bytes;
    }

    /// The number of output bytes already printed, keyed by a command's start time, queue and first entry.
    using OutputOffsets = std::map<std::tuple<Time, std::string, std::string>, uint64_t>;

    /// Unset for all queues.
    std::optional<std::string> queue_;
    Selection selection_;
    bool should_follow_ = false;
    OutputOffsets printed_offsets_;
};

}  // namespace

constexpr CommandSpec tail_spec{
    "tail",
    "Show the latest output of running commands.",
    "ctq tail [QUEUE] [SELECTION] [--follow]",
    "This prints the last ten lines of each command that a worker is running for the queue, on any machine. Each line "
    "begins with the command's object. Without a queue, it covers all queues, and the queue's name comes first. "
    "Standard output and standard error are merged. Of a line that carriage returns rewrite, only the last version is "
    "printed.\n"
    "A worker keeps the last 8 KiB of each command's output for this. If a command prints faster than --follow can "
    "read, a line says how much was omitted. For the output of a command that has ended, use ctq show.",
    "ctq tail replication --task transmitaip",
    make_command<TailCommand>,
};

}  // namespace ctq::cli
