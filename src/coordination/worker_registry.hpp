#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ctq/coordinator.hpp"
#include "util/text.hpp"

// The channel between workers and `ctq status`, `ctq tail` and `ctq kill`. A worker publishes its running commands in
// `KeySpace::running` under a random worker id, and holds a barrier with that id to prove that it is alive. While it
// has published commands, it polls `KeySpace::kill` for kill requests.

namespace ctq {

/// How long a command runs before its worker publishes it.
inline constexpr Duration publish_delay = 20ms;
/// How often a worker reads kill requests and publishes new output.
inline constexpr Duration publish_interval = 200ms;

/// The last `max_bytes` bytes of a command's output.
struct OutputTail {
    static constexpr size_t max_bytes = 8192;

    std::string text;
    /// The length of all output so far, including the bytes that have been dropped from `text`.
    uint64_t total_bytes = 0;

    void append(std::string_view bytes);
};

struct RunningCommand {
    /// 0 if a worker of release 2 published the command.
    uint64_t run_id = 0;
    std::string queue;
    std::string task;
    /// The lines of the entries that it processes. Never empty.
    StringList entries;
    Time started_at;
    /// The process id on `server`, or on the worker's machine if `server` is empty. 0 until it is known.
    int64_t pid = 0;
    /// For a local command: the clock ticks since boot just after it started, to detect the reuse of `pid`.
    int64_t start_ticks = 0;
    std::string server;
    bool is_persistent = false;
    /// A command stays published briefly after its exit, so that `ctq tail` can read its last output.
    bool has_ended = false;
    OutputTail output;
    /// Set by `list_running_commands` if the command's worker has died and its processes still run.
    bool is_orphan = false;

    /// Returns "10673/4", or "10673/4 and 9 more".
    std::string describe_objects() const;
};

/// Asks the workers to terminate the commands of `run_ids`, and to record `entries` as killed.
struct KillRequest {
    std::string queue;
    /// Random, and never 0.
    uint64_t id = 0;
    /// Whether the entries stay in the queue to run again.
    bool retry = false;
    /// The account that ran `ctq kill`, and its `--comment`, for the history.
    std::string account;
    std::string comment;
    std::set<uint64_t> run_ids;
    std::set<std::string, std::less<>> entries;
};

/// Reads the commands of all workers, and reads and writes kill requests. It holds no state of its own.
class WorkerRegistry {
public:
    explicit WorkerRegistry(Coordinator& coordinator) : coordinator_(coordinator) {}

    /// Returns the commands of live workers and the orphaned commands on this machine, oldest first.
    std::vector<RunningCommand> list_running_commands() const;

    std::vector<KillRequest> list_kill_requests() const;
    /// Returns false if a concurrent update prevented the write. A request that is not withdrawn stays until its runs
    /// have ended.
    bool submit_kill_request(const KillRequest& request);
    /// `request` must equal the one that was submitted.
    void withdraw_kill_request(const KillRequest& request);

private:
    Coordinator& coordinator_;
};

/// One worker's entry in the registry. It does not access the store before the first `publish_commands`. The destructor
/// withdraws the published commands.
class WorkerRegistration {
public:
    WorkerRegistration(Coordinator& coordinator, LockHolder worker);
    WorkerRegistration(const WorkerRegistration&) = delete;
    WorkerRegistration& operator=(const WorkerRegistration&) = delete;
    ~WorkerRegistration();

    /// Replaces this worker's published commands. Returns false if a concurrent update prevented the write. The first
    /// call also deletes the lists of dead workers and obsolete kill requests.
    bool publish_commands(const std::vector<const RunningCommand*>& commands, Time now);
    /// The encoded size of the last list that was passed to `publish_commands`.
    size_t published_bytes() const { return published_bytes_; }

private:
    bool write_command_list(std::string_view encoded_list);

    Coordinator& coordinator_;
    LockHolder worker_;
    std::string worker_id_;
    std::unique_ptr<BarrierGuard> liveness_guard_;
    size_t published_bytes_ = 0;
};

}  // namespace ctq
