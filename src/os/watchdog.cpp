#include "os/watchdog.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "os/process.hpp"
#include "os/system.hpp"

namespace ctq::os {

Watchdog::Watchdog(size_t max_commands, Duration grace_period) : grace_period_(grace_period) {
    const size_t cell_count = max_commands + 1;
    void* shared_memory =
        ::mmap(nullptr, cell_count * sizeof(Cell), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared_memory == MAP_FAILED) throw_errno("start", "the watchdog");
    cells_ = {static_cast<Cell*>(shared_memory), cell_count};

    Pipe pipe = Pipe::open();
    Pipe startup_pipe = Pipe::open();
    const pid_t child_pid = ::fork();
    if (child_pid < 0) throw_errno("start", "the watchdog");
    if (child_pid == 0) run_loop(pipe.read_end);
    pid_ = child_pid;
    pipe_ = std::move(pipe.write_end);
    // Wait until the child closes its write end. Before that, it still has this process's group and name, so a signal
    // for the worker could kill it too.
    startup_pipe.write_end = {};
    wait_readable({startup_pipe.read_end.descriptor()}, 24h);
}

Watchdog::~Watchdog() {
    ::munmap(cells_.data(), cells_.size_bytes());
}

void Watchdog::extend_deadline(Duration timeout) {
    cells_.front().value = (SteadyClock::now() + timeout).time_since_epoch().count();
}

void Watchdog::register_process(pid_t leader_pid, int64_t run_id) {
    const auto cell =
        std::find_if(cells_.begin() + 1, cells_.end(), [](const Cell& candidate) { return candidate.value == 0; });
    if (cell == cells_.end()) return;
    cell->run_id = run_id;
    cell->value = leader_pid;
}

bool Watchdog::unregister_process(pid_t leader_pid) {
    const auto cell = std::find_if(cells_.begin() + 1, cells_.end(),
                                   [&](const Cell& candidate) { return candidate.value == leader_pid; });
    return cell != cells_.end() && cell->value.exchange(0) == leader_pid;
}

void Watchdog::run_loop(const File& pipe) {
    // With its own process group and name, the watchdog survives a signal to the worker's group or name.
    ::setpgid(0, 0);
    ::prctl(PR_SET_NAME, "ctq-warden");
    ::dup2(pipe.descriptor(), STDIN_FILENO);
    ::closefrom(STDIN_FILENO + 1);
    for (;;) {
        const bool is_orphaned = wait_readable({STDIN_FILENO}, grace_period_ / 4).front();
        if (is_orphaned || SteadyClock::now().time_since_epoch().count() > cells_.front().value) terminate_commands();
        if (is_orphaned) ::_exit(0);
    }
}

void Watchdog::terminate_commands() {
    std::vector<ProcessTreeSelector> commands;
    for (Cell& cell : cells_.subspan(1)) {
        const int64_t run_id = cell.run_id;
        const int64_t leader_pid = cell.value.exchange(0);
        if (leader_pid > 0)
            commands.push_back({.leader_pid = leader_pid, .environment_marker = format_run_marker(run_id)});
    }
    for (const int signal : {SIGTERM, SIGKILL}) {
        for (ProcessTreeSelector& command : commands) {
            command.known_processes = find_process_tree(command);
            signal_process_tree(command.leader_pid, command.known_processes, signal);
        }
        if (signal == SIGTERM && !commands.empty()) sleep_for(grace_period_);
    }
}

}  // namespace ctq::os
