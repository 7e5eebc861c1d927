#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// Queries on the process table in /proc.

namespace ctq::os {

/// Start times that were read in different time namespaces may differ by this many ticks, because of rounding.
inline constexpr int64_t start_ticks_tolerance = 1;

struct ProcessInfo {
    int64_t pid = 0;
    int64_t parent_pid = 0;
    int64_t session_id = 0;
    /// In the initial time namespace. 0 for a process that /proc hides.
    int64_t start_ticks = 0;
    /// The state letter from /proc/PID/stat.
    char state = 'R';
    /// True once its main thread has begun to exit, which is before the kernel releases its locks.
    bool is_exiting = false;

    bool has_exited() const { return state == 'Z' || state == 'X'; }
    bool is_stopped() const { return state == 'T' || state == 't'; }
};

std::optional<ProcessInfo> read_process_info(int64_t pid);
/// Returns the clock ticks since boot, the unit of `ProcessInfo::start_ticks`.
int64_t get_boot_ticks();
/// Lists the children of this process's main thread, which also adopts orphans.
std::vector<int64_t> list_child_pids();

/// Criteria that identify the processes of one command, even after they have changed their group, session or parent.
struct ProcessTreeSelector {
    /// The command's first process, which is its session leader.
    int64_t leader_pid = 0;
    /// `get_boot_ticks()` just after the spawn, or 0 if unknown. A process with `leader_pid` that started later has
    /// reused the pid.
    int64_t start_ticks = 0;
    /// A `NAME=VALUE` variable that descendants inherit, unless they clear their environment. If empty, neither it nor
    /// `pipe_inodes` is matched.
    std::string environment_marker;
    /// The inodes of the command's stdout and stderr pipes.
    std::vector<uint64_t> pipe_inodes;
    /// The result of an earlier search, matched by pid and start time.
    std::vector<ProcessInfo> known_processes;
};

/// Returns the `environment_marker` of the run `run_id`.
std::string format_run_marker(int64_t run_id);

/// A snapshot of /proc, which the first query takes. Use one object for many queries, so that /proc is scanned once.
class ProcessTable {
public:
    /// Returns the live processes that match `selector` and all their descendants, oldest first. If /proc is mounted
    /// with `hidepid`, the result has at least one element for as long as a hidden process is known to remain.
    std::vector<ProcessInfo> find_tree(const ProcessTreeSelector& selector);

private:
    void load_processes();
    /// Returns the live processes that `selector` matches directly.
    std::vector<ProcessInfo> find_visible_roots(const ProcessTreeSelector& selector, bool is_same_session) const;
    /// Returns the children of `parent_pid` that exist, but are not in the snapshot.
    std::vector<ProcessInfo> find_hidden_children(int64_t parent_pid) const;

    bool is_loaded_ = false;
    /// By pid, including zombies.
    std::map<int64_t, ProcessInfo> processes_;
    std::multimap<int64_t, int64_t> pids_by_session_;
    std::multimap<int64_t, int64_t> pids_by_parent_;
    /// The hidden children of this process, which include the orphans that it has adopted.
    std::vector<ProcessInfo> hidden_children_;
};

/// Calls `find_tree` on a new `ProcessTable`.
std::vector<ProcessInfo> find_process_tree(const ProcessTreeSelector& selector);

/// Returns the pids of the processes whose command line contains `text`, including those in containers.
std::vector<int64_t> find_processes_by_argument(std::string_view text);

/// Reads a file in /proc or /etc, and stops once it has at least `max_bytes`. Returns an empty string if it is
/// unreadable.
std::string read_small_file(const std::string& path, size_t max_bytes = 1024);
std::string read_symlink(const std::string& path);

}  // namespace ctq::os
