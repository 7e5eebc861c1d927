#include "cli/command.hpp"
#include "queue/import.hpp"

namespace ctq::cli {
namespace {

class DeleteCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--force", force_,
                         "Delete the queue even if it has entries or a history. This cannot be undone.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, 1, "a queue");
        const std::string& queue = arguments.operands[0];
        if (!context.check_queue(queue)) return ExitCode::ok;
        Store& store = context.get_store();
        store.delete_queue(queue, [&] {
            const std::string_view content = force_ ? "" : describe_queue_content(store, queue);
            if (!content.empty())
                throw_error(ErrorKind::usage,
                            "cannot delete queue {}: it has {}, which would be lost permanently; to delete it anyway, "
                            "add --force",
                            quote(queue), content);
        });
        context.print_info(fmt::format("deleted queue {}", quote(queue)));
        return ExitCode::ok;
    }

private:
    bool force_ = false;
};

}  // namespace

constexpr CommandSpec delete_spec{
    "delete",
    "Delete a queue.",
    "ctq delete QUEUE [--force]",
    "A queue that has entries or a history is deleted only with --force, and otherwise the exit code is 64. While a "
    "worker, a ticket or DSpace holds the queue, it is not deleted, and the exit code is 75. The next enqueue "
    "recreates the queue.",
    "ctq delete scans --force",
    make_command<DeleteCommand>,
};

}  // namespace ctq::cli
