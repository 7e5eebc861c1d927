#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "os/account.hpp"
#include "os/file.hpp"
#include "os/process_table.hpp"
#include "os/watchdog.hpp"
#include "util/text.hpp"

namespace ctq::os {

/// The parameters of `spawn_process`. No shell is involved. The child has an empty signal mask. With
/// `creates_session` all its dispositions are the default, and otherwise those of SIGPIPE, SIGXFSZ and SIGTERM are.
struct SpawnOptions {
    /// The path of the executable, as returned by `find_program`.
    std::string program;
    StringList arguments;
    /// Changes to the inherited environment: `NAME=VALUE` sets a variable, and `NAME=` removes one.
    StringList environment;
    /// If empty, the child inherits the working directory.
    std::string working_directory;
    /// The child's standard descriptors. For -1, it inherits the parent's.
    int stdin_fd = -1;
    int stdout_fd = -1;
    int stderr_fd = -1;
    /// Additional descriptors that stay open across exec. Elements of -1 are ignored.
    std::vector<int> inherited_fds;
    /// The account to switch to before exec, which requires root.
    std::optional<Account> account;
    /// Permission bits to clear from the child's umask.
    mode_t unmasked_mode = 0;
    /// Calls setsid, so that the child has no controlling terminal and leads its own process group.
    bool creates_session = false;
    /// The child receives SIGTERM when the parent dies.
    bool terminates_with_parent = false;
    /// If set, the child registers with it under `run_id` before exec.
    Watchdog* watchdog = nullptr;
    int64_t run_id = 0;
};

/// The decoded wait status of a child process.
struct ExitStatus {
    pid_t pid = 0;
    int code = 0;
    /// The terminating signal, or 0 if the process exited with `code`.
    int signal = 0;

    std::string to_string() const;
};

/// Resolves `command` as a shell would: against `directory` if it contains a slash, or else through `search_path`,
/// which defaults to $PATH. Returns the absolute path of an executable file.
std::optional<std::string> find_program(const std::string& command, const std::string& directory = ".",
                                        const std::string& search_path = "");

/// Returns the pid of the child after its exec has succeeded, and throws `ErrorKind::io` otherwise.
pid_t spawn_process(const SpawnOptions& options);
/// Reaps one exited child without blocking. Returns `nullopt` if there is none.
std::optional<ExitStatus> reap_child();
/// Makes this process the parent of its orphaned descendants, so that they are reaped even if init does not reap.
void set_child_subreaper();
void signal_group(pid_t group, int signal);
/// Sends `signal` to the process group `leader`, and to each of `processes` outside that group.
void signal_process_tree(int64_t leader, const std::vector<ProcessInfo>& processes, int signal);
/// Stops this process with SIGSTOP, and returns after SIGCONT.
void suspend_process();
/// Restores the default disposition of `signal`, unblocks it and raises it.
void raise_default_signal(int signal);

/// Runs `command` on this process's terminal until it exits, and forwards signals from other processes to it. Returns
/// its exit code, or 128 plus the terminating signal.
int run_in_foreground(const StringList& command, const StringList& environment, int stdin_fd, int inherited_fd);

/// Runs `command` and returns the start of its standard output, or "" if it cannot run or exceeds `timeout`.
std::string read_command_output(const StringList& command, Duration timeout);

/// Replaces this process with `program`. Returns if that does not exist, and throws for any other error.
void exec_program(const std::string& program, char** arguments);

struct Pipe {
    File read_end;
    File write_end;
    static Pipe open();
};

void make_nonblocking(const File& file);

/// Blocks `signal_numbers` permanently, and delivers them through a signalfd.
class SignalReader {
public:
    SignalReader(std::initializer_list<int> signal_numbers);

    struct ReceivedSignal {
        int number = 0;
        /// False if the kernel sent it, as for a terminal's Ctrl-C, which reaches the whole process group.
        bool is_from_process = false;
    };
    std::optional<ReceivedSignal> read_signal() const;
    int descriptor() const { return file_.descriptor(); }

private:
    File file_;
};

}  // namespace ctq::os
