#include <fmt/ranges.h>

#include <algorithm>

#include "cli/command.hpp"
#include "cli/holder_options.hpp"
#include "coordination/lock_holder.hpp"
#include "entry/escape.hpp"
#include "entry/syntax.hpp"
#include "os/process.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

/// Joins the operands after the action with "|".
std::string parse_key_operands(const Arguments& arguments) {
    arguments.expect_operand_count(2, SIZE_MAX, "a key");
    std::string key = fmt::format("{}", fmt::join(std::span(arguments.operands).subspan(1), "|"));

    if (key.empty() || key.size() > max_line_bytes)
        throw_error(ErrorKind::invalid_data, "invalid barrier key {}: expected 1 byte to 64 KiB", quote(key));
    if (contains_byte_if(key, is_forbidden)) {
        throw_error(ErrorKind::invalid_data,
                    "invalid barrier key {}: it has a control character; for an object with that name, use {}",
                    quote(key), quote_for_shell(escape_object(key)));
    }
    return key;
}

/// Returns the key that a worker locks for the object `name`, which may be the object's name or its stored form.
BarrierKey make_object_key(const std::string& name) {
    return {escape_object(unescape_object(name))};
}

/// Returns the name under which `ctq barrier` accepts the stored key `key`.
std::string format_key(const BarrierKey& key) {
    std::string name = unescape_object(key.name);
    return contains_byte_if(name, is_control) || has_escape_prefix(name) ? key.name : name;
}

std::unique_ptr<BarrierGuard> acquire_named_barrier(Store& store, const std::string& name, const LockHolder& holder) {
    const BarrierKey key = make_object_key(name);
    if (key.name != name) {
        // Formats 1 and 2 stored a key as it was given.
        for (const Barrier& barrier : store.list_barriers()) {
            if (barrier.key == BarrierKey{name}) throw make_barrier_held_error(barrier, store.now());
        }
    }
    return store.acquire_barrier(key, holder);
}

class BarrierCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_duration("--lifetime", holder_options_.lifetime,
                             "With enter, release the barrier after this duration.");
        options.add_integer("--owner", "PID", holder_options_.owner_pid, 1, INT32_MAX,
                            "With enter, release the barrier when this process exits.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(1, SIZE_MAX, "enter, exit, run or list");
        const std::string& action = arguments.operands[0];
        if (action != "enter" && (holder_options_.lifetime || holder_options_.owner_pid))
            throw_error(ErrorKind::usage, "--lifetime and --owner are valid only with barrier enter");
        if ((action == "run") != arguments.command.has_value())
            throw_error(ErrorKind::usage, "barrier run requires -- COMMAND, and the other actions accept none");
        holder_options_.resolve_owner();

        Store& store = context.get_store();
        const LockHolder this_holder = make_process_holder(HolderKind::barrier, store.now());
        if (action == "run") {
            const auto guard = acquire_named_barrier(store, parse_key_operands(arguments), this_holder);
            // The child inherits the liveness descriptor, so the barrier stays held while it runs even if this process
            // is killed.
            return static_cast<ExitCode>(os::run_in_foreground(*arguments.command, context.make_child_environment(), -1,
                                                               guard->get_liveness_fd()));
        }
        if (action == "enter") {
            acquire_named_barrier(store, parse_key_operands(arguments),
                                  holder_options_.make_detached_holder(this_holder, store.now()));
        } else if (action == "exit") {
            const std::string name = parse_key_operands(arguments);
            if (!store.release_barrier(make_object_key(name)) && !store.release_barrier({name}))
                throw_error(ErrorKind::not_found,
                            "cannot release barrier {}: it has already ended, or was never acquired", quote(name));
        } else if (action == "list") {
            arguments.expect_operand_count(1, 1, "nothing after list");
            print_barriers(context);
        } else {
            throw_error(ErrorKind::usage, "expected enter, exit, run or list, not {}", quote(action));
        }
        return ExitCode::ok;
    }

private:
    static void print_barriers(Context& context) {
        std::vector<Barrier> barriers = context.get_store().list_barriers();
        for (Barrier& barrier : barriers) barrier.key.name = format_key(barrier.key);
        std::ranges::sort(barriers,
                          [](const Barrier& left, const Barrier& right) { return left.key.name < right.key.name; });
        const Time now = context.get_store().now();
        for (const Barrier& barrier : barriers) {
            if (barrier.key.kind != BarrierKey::Kind::object) continue;
            context.output.write_line(
                fmt::format("{}\t{}", barrier.key.name, describe_holder(barrier.holder, barrier.state, now)));
        }
    }

    HolderOptions holder_options_;
};

}  // namespace

constexpr CommandSpec barrier_spec{
    "barrier",
    "Lock an object, or any other key, against workers and other scripts.",
    "ctq barrier enter KEY... [--lifetime D] [--owner PID]\n"
    "ctq barrier exit KEY...\n"
    "ctq barrier run KEY... -- COMMAND...\n"
    "ctq barrier list",
    "A barrier is an exclusive lock on a key. A worker holds the barrier of an entry's object while it runs the entry. "
    "While you hold the barrier with an object's name, no worker runs a task on that object.\n"
    "enter acquires the barrier, and exit releases it. It is also released when its --lifetime expires or its --owner "
    "exits. run holds it while the command runs, and exits with the command's exit code. If the barrier has another "
    "holder, enter and run name the holder and exit 75. If the barrier is not held, exit exits 66. Several KEY "
    "arguments form one key, joined by '|'.",
    "ctq barrier run 10673/4 -- echo repairing\n"
    "ctq barrier enter reindex nightly --lifetime 2h\n"
    "ctq barrier exit reindex nightly",
    make_command<BarrierCommand>,
};

}  // namespace ctq::cli
