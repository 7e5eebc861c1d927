#include "queue/import.hpp"

#include "cli/command.hpp"
#include "cli/output/transfer_progress.hpp"
#include "os/file.hpp"

namespace ctq::cli {
namespace {

class ImportCommand final : public Command {
public:
    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, 1, "a file, or - for standard input");
        const os::File file = os::File::open_input(arguments.operands.front());
        TransferProgress progress("imported");
        if (const os::FileStatus status = file.get_status(); status.is_regular_file())
            progress.set_detail(" of " + format_size(status.size));
        const auto read_file = [&](std::span<char> buffer) {
            const size_t byte_count = file.read(buffer);
            progress.add_bytes(byte_count);
            return byte_count;
        };
        const ImportResult result = import_queues(context.get_store(), read_file, file.path());

        context.print_info(progress.finish_transfer(result.queue_count));
        for (const Error& rejection : result.rejections) context.print_warning(rejection.what());
        return result.rejections.empty() ? ExitCode::ok : to_exit_code(result.rejections.back().kind());
    }
};

}  // namespace

constexpr CommandSpec import_spec{
    "import",
    "Load the queues of an export.",
    "ctq import (FILE | -)",
    "Each queue is imported whole or not at all, even if this command is killed. A truncated or corrupt file imports "
    "nothing, and the exit code is 65.\n"
    "A queue that already has entries or a history is left as it is, and the exit code is 64. The file's other queues "
    "are still imported.",
    "ctq export replication | ctq import - --dir copy",
    make_command<ImportCommand>,
};

}  // namespace ctq::cli
