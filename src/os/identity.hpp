#pragma once

#include <cstdint>
#include <optional>

#include "ctq/holder.hpp"

namespace ctq::os {

/// Returns the id that the kernel chose at this boot, or "" if /proc is not mounted.
const std::string& get_boot_id();

/// Returns `nullopt` if process `pid` has exited or is not visible in /proc.
std::optional<ProcessId> identify_process(int64_t pid);
std::optional<ProcessId> identify_current_process();

/// Returns `nullopt` if liveness is unknown: `process` is on another machine, in another PID namespace, or hidden.
std::optional<bool> is_alive(const ProcessId& process);

/// Returns true only if `process` is proved to be alive and has not begun to exit, so that it still holds its locks.
bool is_holding_locks(const ProcessId& process);

/// Returns true if `process` has another boot id, and is not known to be from an earlier boot of this machine.
bool is_on_other_machine(const ProcessId& process);

/// True if `process` has the boot id and PID namespace of this process, so that its pid is valid here.
bool is_local(const ProcessId& process);

}  // namespace ctq::os
