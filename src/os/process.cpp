#include "os/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <cstring>

#include "os/system.hpp"
#include "util/text.hpp"

namespace ctq::os {
namespace {

sigset_t make_signal_set(std::initializer_list<int> signal_numbers) {
    sigset_t set;
    ::sigemptyset(&set);
    for (const int number : signal_numbers) ::sigaddset(&set, number);
    return set;
}

/// Makes `descriptor` available as `target_descriptor` after exec. Does nothing for -1. Returns false on failure.
bool redirect_descriptor(int descriptor, int target_descriptor) {
    return descriptor < 0 || (descriptor == target_descriptor ? ::fcntl(target_descriptor, F_SETFD, 0)
                                                              : ::dup2(descriptor, target_descriptor)) >= 0;
}

/// Uses raw system calls: glibc's wrappers would also change the threads of the parent, whose memory this child shares.
bool switch_user(const Account& account) {
    return ::syscall(SYS_setgroups, account.groups.size(), account.groups.data()) == 0 &&
           ::syscall(SYS_setgid, account.groups.front()) == 0 && ::syscall(SYS_setuid, account.user_id) == 0;
}

/// The argument of rt_sigaction. All zeros is the default disposition. glibc's wrapper rejects the two signals that it
/// reserves, which a parent's `posix_spawn` can leave ignored.
using KernelSignalAction = std::array<uint64_t, 8>;
constexpr size_t kernel_signal_set_bytes = NSIG / 8;

/// Returns the signals that do not have their default disposition at the first call.
const std::vector<int>& get_non_default_signals() {
    static const std::vector<int> signal_numbers = [] {
        std::vector<int> numbers;
        for (int number = 1; number < NSIG; ++number) {
            KernelSignalAction action{};
            ::syscall(SYS_rt_sigaction, number, nullptr, action.data(), kernel_signal_set_bytes);
            if (action != KernelSignalAction{}) numbers.push_back(number);
        }
        return numbers;
    }();
    return signal_numbers;
}

/// Runs in the vfork child, which shares the parent's memory, so it must not allocate or throw. Returns only on
/// failure.
void exec_command(const SpawnOptions& options, char* const* arguments, char* const* environment) {
    if (options.creates_session && ::setsid() < 0) return;
    if (options.unmasked_mode != 0) ::umask(::umask(0) & ~options.unmasked_mode);
    if (options.terminates_with_parent) ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (options.watchdog != nullptr) options.watchdog->register_process(::getpid(), options.run_id);
    if (!redirect_descriptor(options.stdin_fd, STDIN_FILENO) ||
        !redirect_descriptor(options.stdout_fd, STDOUT_FILENO) ||
        !redirect_descriptor(options.stderr_fd, STDERR_FILENO))
        return;
    // Shell scripts may redirect descriptors below 10, which would release a liveness lock, so those are duplicated to
    // 10 or above.
    for (const int inherited_fd : options.inherited_fds) {
        if (inherited_fd >= 0 &&
            (inherited_fd < 10 ? ::fcntl(inherited_fd, F_DUPFD, 10) : ::fcntl(inherited_fd, F_SETFD, 0)) < 0)
            return;
    }
    if (!options.working_directory.empty() && ::chdir(options.working_directory.c_str()) != 0) return;
    if (options.account && !switch_user(*options.account)) return;
    for (const int number : {SIGPIPE, SIGXFSZ, SIGTERM}) std::signal(number, SIG_DFL);
    if (options.creates_session) {
        const KernelSignalAction default_action{};
        for (const int number : get_non_default_signals())
            ::syscall(SYS_rt_sigaction, number, default_action.data(), nullptr, kernel_signal_set_bytes);
    }
    const sigset_t empty_set = make_signal_set({});
    ::sigprocmask(SIG_SETMASK, &empty_set, nullptr);
    ::execve(options.program.c_str(), arguments, environment);
}

/// Replaces `posix_spawn`, so that the child can register with the watchdog before exec. If the parent registered it, a
/// kill of the parent between the two steps would leave the child unsupervised. Returns -1 and sets `errno` on failure.
pid_t start_child(const SpawnOptions& options, char* const* arguments, char* const* environment) {
    // The first call allocates, which the child must not do.
    if (options.creates_session) get_non_default_signals();
    volatile int error = 0;
    const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions)
    if (pid == 0) {
        exec_command(options, arguments, environment);
        error = errno;
        ::_exit(127);
    }
    if (pid < 0 || error == 0) return pid;
    if (options.watchdog != nullptr) options.watchdog->unregister_process(pid);
    ::waitpid(pid, nullptr, 0);
    errno = error;
    return -1;
}

/// Returns a null-terminated `envp` of pointers into `environ` and `overrides`. The last override of a name wins.
std::vector<char*> build_environment(const StringList& overrides) {
    std::vector<char*> result;
    for (char** inherited = environ; *inherited != nullptr; ++inherited) {
        const std::string_view name(*inherited, std::strcspn(*inherited, "=") + 1);
        const auto overrides_variable = [&](const std::string& variable) { return variable.starts_with(name); };
        if (std::ranges::none_of(overrides, overrides_variable)) result.push_back(*inherited);
    }
    for (auto variable = overrides.begin(); variable != overrides.end(); ++variable) {
        const std::string_view name = std::string_view(*variable).substr(0, variable->find('=') + 1);
        const bool is_last = std::none_of(variable + 1, overrides.end(), [&](const std::string& later_variable) {
            return later_variable.starts_with(name);
        });
        if (is_last && name.size() < variable->size()) result.push_back(const_cast<char*>(variable->c_str()));
    }
    result.push_back(nullptr);
    return result;
}

}  // namespace

std::string ExitStatus::to_string() const {
    return signal == 0 ? fmt::format("exit {}", code)
                       : fmt::format("ended by signal {} ({})", signal, ::strsignal(signal));
}

std::optional<std::string> find_program(const std::string& command, const std::string& directory,
                                        const std::string& search_path) {
    namespace fs = boost::filesystem;
    const std::string directory_list =
        search_path.empty() ? get_env("PATH").value_or("/usr/local/bin:/usr/bin:/bin") : search_path;
    const std::string effective_list = command.contains('/') ? "" : directory_list;
    std::string_view remaining = effective_list;
    do {
        const fs::path candidate_directory{std::string(consume_token(remaining, ':'))};
        const fs::path file = fs::absolute(candidate_directory / command, fs::absolute(directory));
        if (::access(file.c_str(), X_OK) == 0 && !fs::is_directory(file)) return file.string();
    } while (!remaining.empty());
    return std::nullopt;
}

pid_t spawn_process(const SpawnOptions& options) {
    std::vector<char*> arguments;
    arguments.reserve(options.arguments.size() + 1);
    for (const std::string& argument : options.arguments) arguments.push_back(const_cast<char*>(argument.c_str()));
    arguments.push_back(nullptr);

    const std::vector<char*> environment = build_environment(options.environment);
    if (const pid_t pid = start_child(options, arguments.data(), environment.data()); pid > 0) return pid;
    if (errno == ENOEXEC)
        throw_error(ErrorKind::io,
                    "cannot run {}: Exec format error (ENOEXEC); a script needs a first line like #!/bin/sh",
                    options.program);
    throw_errno("run", options.program);
}

std::optional<ExitStatus> reap_child() {
    int status = 0;
    const pid_t pid = ::waitpid(-1, &status, WNOHANG);
    if (pid <= 0) return std::nullopt;
    return WIFSIGNALED(status) ? ExitStatus{pid, 0, WTERMSIG(status)} : ExitStatus{pid, WEXITSTATUS(status), 0};
}

void set_child_subreaper() {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void signal_group(pid_t group, int signal) {
    ::kill(-group, signal);
}

void signal_process_tree(int64_t leader, const std::vector<ProcessInfo>& processes, int signal) {
    // Each process is signalled once, directly or through the group: a second SIGTERM could abort its clean-up.
    for (const ProcessInfo& process : processes) {
        if (::getpgid(static_cast<pid_t>(process.pid)) != leader) ::kill(static_cast<pid_t>(process.pid), signal);
    }
    signal_group(static_cast<pid_t>(leader), signal);
}

void suspend_process() {
    ::kill(::getpid(), SIGSTOP);
}

void raise_default_signal(int signal) {
    std::signal(signal, SIG_DFL);
    const sigset_t set = make_signal_set({signal});
    ::pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
    ::raise(signal);
}

int run_in_foreground(const StringList& command, const StringList& environment, int stdin_fd, int inherited_fd) {
    const auto program = find_program(command.front());
    if (!program) throw_error(ErrorKind::not_found, "cannot run {}: command not found", quote(command.front()));
    const SignalReader signals({SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT});
    const pid_t pid = spawn_process({.program = *program,
                                     .arguments = command,
                                     .environment = environment,
                                     .stdin_fd = stdin_fd,
                                     .inherited_fds = {inherited_fd}});
    for (;;) {
        while (const auto exit_status = reap_child()) {
            if (exit_status->pid == pid)
                return exit_status->signal == 0 ? exit_status->code : 128 + exit_status->signal;
        }
        wait_readable({signals.descriptor()}, 24h);
        while (const auto received = signals.read_signal()) {
            if (received->number != SIGCHLD && received->is_from_process) ::kill(pid, received->number);
        }
    }
}

std::string read_command_output(const StringList& command, Duration timeout) {
    const auto program = find_program(command.front());
    if (!program) return "";
    try {
        const File null_device = File::open_input("/dev/null");
        Pipe pipe = Pipe::open();
        const pid_t pid = spawn_process({.program = *program,
                                         .arguments = command,
                                         .stdin_fd = null_device.descriptor(),
                                         .stdout_fd = pipe.write_end.descriptor(),
                                         .stderr_fd = null_device.descriptor()});
        pipe.write_end = {};
        std::string output(4096, '\0');
        output.resize(wait_readable({pipe.read_end.descriptor()}, timeout).front() ? pipe.read_end.read_some(output)
                                                                                   : 0);
        ::kill(pid, SIGKILL);
        ::waitpid(pid, nullptr, 0);
        return output;
    } catch (const Error&) {
        return "";
    }
}

void exec_program(const std::string& program, char** arguments) {
    ::execv(program.c_str(), arguments);
    if (errno != ENOENT) throw_errno("run", program);
}

Pipe Pipe::open() {
    std::array<int, 2> descriptors{};
    if (::pipe2(descriptors.data(), O_CLOEXEC) != 0) throw_errno("create", "a pipe");
    return {File(descriptors[0], "a pipe"), File(descriptors[1], "a pipe")};
}

void make_nonblocking(const File& file) {
    if (::fcntl(file.descriptor(), F_SETFL, O_NONBLOCK) != 0) throw_errno("set O_NONBLOCK on", file.path());
}

SignalReader::SignalReader(std::initializer_list<int> signal_numbers) {
    sigset_t set = make_signal_set(signal_numbers);
    // A blocked signal is queued even if it is ignored, which would defeat nohup. So an ignored SIGHUP is not blocked.
    struct sigaction sighup_action{};
    if (::sigaction(SIGHUP, nullptr, &sighup_action) == 0 && sighup_action.sa_handler == SIG_IGN)
        ::sigdelset(&set, SIGHUP);
    ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
    file_ = File(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "signals");
    if (!file_) throw_errno("wait for", "signals");
}

std::optional<SignalReader::ReceivedSignal> SignalReader::read_signal() const {
    signalfd_siginfo info{};
    if (::read(file_.descriptor(), &info, sizeof info) != sizeof info) return std::nullopt;
    return ReceivedSignal{static_cast<int>(info.ssi_signo), info.ssi_code != SI_KERNEL};
}

}  // namespace ctq::os
