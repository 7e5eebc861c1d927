#include <boost/algorithm/string/case_conv.hpp>
#include <map>

#include "cli/command.hpp"
#include "entry/syntax.hpp"
#include "history/verification.hpp"
#include "os/file.hpp"
#include "util/lines.hpp"
#include "util/sha256.hpp"

namespace ctq::cli {
namespace {

/// The earlier heads of each queue.
using Checkpoints = std::multimap<std::string, ChainPosition>;

/// Removes the last word of `text` and the blanks before it, and returns the word.
std::string_view consume_last_word(std::string_view& text) {
    const std::string_view word = text.substr(text.find_last_of(" \t") + 1);
    text = trim(text.substr(0, text.size() - word.size()));
    return word;
}

/// Parses from the right, so that a name may contain spaces, and a mail program may have turned tabs into spaces.
std::optional<Checkpoints::value_type> parse_checkpoint(std::string_view line) {
    const auto digest = parse_digest(boost::to_lower_copy(std::string(consume_last_word(line))));
    const auto event_count = parse_number<uint64_t>(consume_last_word(line));
    if (!digest || !event_count || !validate_queue_name(line)) return std::nullopt;
    return Checkpoints::value_type{line, {*event_count, *digest}};
}

Checkpoints load_checkpoints(const std::string& path) {
    const os::File file = os::File::open_input(path);
    Checkpoints checkpoints;
    uint64_t line_number = 0;
    const auto add_line = [&](std::string_view line) {
        ++line_number;
        if (line.ends_with('\r')) line.remove_suffix(1);
        line = strip_bom(line);
        if (line.empty()) return;
        const auto checkpoint = parse_checkpoint(line);
        if (!checkpoint) {
            throw_error(
                ErrorKind::invalid_data,
                "{}:{}: expected a line of ctq verify's output, with a queue, an event count and a digest; found {}",
                file.path(), line_number, quote(line));
        }
        checkpoints.insert(*checkpoint);
    };
    // The added line feed ends a last line that has none.
    bool is_at_end = false;
    const auto read_file = [&](std::span<char> buffer) -> size_t {
        if (const size_t byte_count = is_at_end ? 0 : file.read(buffer)) return byte_count;
        buffer[0] = '\n';
        return std::exchange(is_at_end, true) ? 0 : 1;
    };
    for_each_line(read_file, add_line, max_line_bytes);
    if (checkpoints.empty())
        throw_error(ErrorKind::invalid_data, "{} is empty; expected an earlier output of ctq verify", file.path());
    return checkpoints;
}

/// Returns why the history in `result` is not an extension of `checkpoint`.
std::optional<std::string> find_divergence(const history::VerificationResult& result, const ChainPosition& checkpoint) {
    const uint64_t event_count = checkpoint.event_count;
    if (checkpoint == ChainPosition() || std::ranges::contains(result.checkpoints, checkpoint)) return std::nullopt;
    if (event_count > result.head.event_count)
        return fmt::format("was rolled back: it lacks events {} to {}", result.head.event_count + 1, event_count);
    if (event_count < result.anchor.event_count) {
        return fmt::format("cannot be linked to its earlier head at event {}: events {} to {} are pruned or missing",
                           event_count, event_count + 1, result.anchor.event_count);
    }
    return fmt::format("was rewritten: events 1 to {} no longer have the digest {}", event_count,
                       format_digest(checkpoint.digest));
}

class VerifyCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_nonempty_string("--against", "FILE", checkpoint_path_,
                                    "Also prove that each history extends this earlier output of ctq verify.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        if (checkpoint_path_) checkpoints_ = load_checkpoints(*checkpoint_path_);
        const ExitCode exit_code =
            context.inspect_queues(select_queues(context, arguments.operands), QueueParts::history,
                                   [&](const std::string& queue) { verify_queue(context, queue); });
        return has_failed_ ? ExitCode::failure : exit_code;
    }

private:
    /// Includes the queues of `checkpoints_` that no longer exist, so that their deletion is reported.
    StringList select_queues(Context& context, const StringList& operands) const {
        std::set<std::string> queues(operands.begin(), operands.end());
        for (const std::string& queue : operands) {
            if (!checkpoints_.contains(queue)) context.check_queue(queue);
        }
        if (operands.empty()) {
            queues.insert_range(checkpoints_.empty() ? context.list_existing_queues()
                                                     : context.get_store().list_queues());
            queues.insert_range(std::views::keys(checkpoints_));
        }
        return {queues.begin(), queues.end()};
    }

    void verify_queue(Context& context, const std::string& queue) {
        const auto report_failure = [&](const std::string& message) {
            context.print_warning(message);
            has_failed_ = true;
        };
        const auto [first, last] = checkpoints_.equal_range(queue);
        const auto checkpoints = std::ranges::subrange(first, last) | std::views::values;
        if (!checkpoints.empty() && !context.get_store().has_queue(queue))
            return report_failure(fmt::format("queue {} was deleted, with its history", quote(queue)));

        const history::VerificationResult result = history::verify_history(
            *context.get_store().open_history(queue),
            std::ranges::to<std::set>(checkpoints | std::views::transform(&ChainPosition::event_count)));
        for (const history::IntegrityProblem& problem : result.problems)
            report_failure(history::describe_problem(queue, problem));
        for (const ChainPosition& checkpoint : checkpoints) {
            if (const auto divergence = find_divergence(result, checkpoint))
                report_failure(fmt::format("the history of {} {}", quote(queue), *divergence));
        }
        context.output.write_line(
            fmt::format("{}\t{}\t{}", queue, result.head.event_count, format_digest(result.head.digest)));
    }

    std::optional<std::string> checkpoint_path_;
    Checkpoints checkpoints_;
    bool has_failed_ = false;
};

}  // namespace

constexpr CommandSpec verify_spec{
    "verify",
    "Check the hash chain of some histories or of all, and print their heads.",
    "ctq verify [QUEUE...] [--against FILE]",
    "This recomputes each history's SHA-256 chain from its events, and prints a line with the queue, its event count "
    "and its head digest. It exits 1 if a segment is missing, changed or truncated, and names the first bad record or "
    "the missing range.\n"
    "Whoever can write to the store can also write a new, valid chain. So keep the output where they cannot change it, "
    "for example by mailing or printing it. --against then proves that today's history extends it, which detects a "
    "rewrite, a rollback and a deleted queue. It does not prove that the events were true when they were recorded.",
    "ctq verify > heads.txt\n"
    "ctq verify --against heads.txt",
    make_command<VerifyCommand>,
};

}  // namespace ctq::cli
