#include "os/identity.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "os/process_table.hpp"
#include "os/system.hpp"
#include "util/hash.hpp"

namespace ctq::os {
namespace {

std::string read_first_line(const std::string& path) {
    const std::string text = read_small_file(path);
    return text.substr(0, text.find('\n'));
}

/// Returns the cached machine id, boot id and PID namespace of this process.
const ProcessId& get_local_identity() {
    static const ProcessId identity = [] {
        // If /proc was mounted for another PID namespace, its pids refer to other processes.
        const bool is_own_namespace = read_symlink("/proc/self") == std::to_string(::getpid());
        // The machine id is confidential, and clones of one image share it, so it is hashed with the host name.
        const std::string machine_id = read_first_line("/etc/machine-id");
        return ProcessId{machine_id.empty() ? "" : std::to_string(hash_bytes(get_host_name() + machine_id)),
                         get_boot_id(), is_own_namespace ? read_symlink("/proc/self/ns/pid") : ""};
    }();
    return identity;
}

}  // namespace

const std::string& get_boot_id() {
    static const std::string boot_id = read_first_line("/proc/sys/kernel/random/boot_id");
    return boot_id;
}

std::optional<ProcessId> identify_process(int64_t pid) {
    const auto status = read_process_info(pid);
    if (!status || status->has_exited()) return std::nullopt;
    return ProcessId{get_local_identity().machine, get_local_identity().boot, get_local_identity().pid_namespace, pid,
                     status->start_ticks};
}

std::optional<ProcessId> identify_current_process() {
    return identify_process(::getpid());
}

bool is_local(const ProcessId& process) {
    return process.boot == get_local_identity().boot && !process.pid_namespace.empty() &&
           process.pid_namespace == get_local_identity().pid_namespace;
}

std::optional<bool> is_alive(const ProcessId& process) {
    if (get_local_identity().boot.empty() || process.boot.empty()) return std::nullopt;
    if (process.boot != get_local_identity().boot) {
        return !process.machine.empty() && process.machine == get_local_identity().machine ? std::optional(false)
                                                                                           : std::nullopt;
    }
    if (!is_local(process)) return std::nullopt;
    if (::kill(static_cast<pid_t>(process.pid), 0) != 0 && errno == ESRCH) return false;
    const auto status = read_process_info(process.pid);
    return status ? std::optional(!status->has_exited() &&
                                  std::abs(status->start_ticks - process.start_ticks) <= start_ticks_tolerance)
                  : std::nullopt;
}

bool is_holding_locks(const ProcessId& process) {
    if (is_alive(process) != true) return false;
    const auto status = read_process_info(process.pid);
    return status && !status->is_exiting;
}

bool is_on_other_machine(const ProcessId& process) {
    return process.boot != get_local_identity().boot && !is_alive(process).has_value();
}

}  // namespace ctq::os
