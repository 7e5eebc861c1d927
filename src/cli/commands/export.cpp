#include "cli/command.hpp"
#include "cli/output/transfer_progress.hpp"
#include "os/system.hpp"
#include "queue/export_format.hpp"

namespace ctq::cli {
namespace {

class ExportCommand final : public Command {
public:
    ExitCode run(Context& context, const Arguments& arguments) override {
        if (os::is_terminal(os::standard_output))
            throw_error(ErrorKind::usage, "an export is binary, and standard output is a terminal; add: > FILE");
        Store& store = context.get_store();
        StringList queues = context.resolve_queues(arguments.operands);
        std::erase_if(queues, [&](const std::string& queue) { return !store.has_queue(queue); });
        for (const std::string& queue : queues) {
            for (const StateProblem& problem : store.find_state_problems(queue))
                context.print_warning(fmt::format("{}; {}", problem.description, problem.remedy));
        }

        TransferProgress progress("exported");
        // `Context::output` would treat a closed pipe as success.
        ExportWriter writer([&](std::string_view bytes) {
            os::write_all(os::standard_output, bytes, "standard output");
            progress.add_bytes(bytes.size());
        });
        for (size_t index = 0; index < queues.size(); ++index) {
            progress.set_detail(fmt::format(", at queue {} of {}: {}", index + 1, queues.size(), quote(queues[index])));
            store.export_queue(queues[index], writer);
        }
        writer.write_end();
        context.print_info(progress.finish_transfer(queues.size()));
        return ExitCode::ok;
    }
};

}  // namespace

constexpr CommandSpec export_spec{
    "export",
    "Write a snapshot of some queues or of all, for a backup or a move.",
    "ctq export [QUEUE...] > FILE",
    "The output has each queue's pending entries with their progress, its delayed entries, its failed and rejected "
    "lists, its pause and its whole history. It is compressed, and ctq import loads it into either store.\n"
    "Workers and writers can go on, and read access is enough. An entry whose command is running is exported as "
    "pending. Tickets and barriers are left out.",
    "ctq export > queues.ctq",
    make_command<ExportCommand>,
};

}  // namespace ctq::cli
