#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ctq/time.hpp"

namespace ctq::os {

/// Call this first in `main`. It ignores SIGPIPE and SIGXFSZ, so that writes fail with an error instead; reserves
/// closed standard descriptors; installs the huge-page memory resource; and tunes malloc to reuse buffers.
void initialize_process();
/// Raises the soft RLIMIT_NOFILE to 16384, or to the hard limit if that is lower.
void raise_open_file_limit();

/// Returns the wall-clock time.
Time now();
/// The monotonic clock, for timeouts.
using SteadyClock = std::chrono::steady_clock;
void sleep_for(std::chrono::microseconds duration);
/// Waits at most `timeout` until one of `descriptors` is readable or closed, or one of `writable_descriptors` is
/// writable. Returns a readiness flag for each of `descriptors`. Elements of -1 are ignored.
std::vector<bool> wait_readable(const std::vector<int>& descriptors, Duration timeout,
                                const std::vector<int>& writable_descriptors = {});

uint64_t generate_random_number();

/// Returns `nullopt` if the variable `name` is unset or empty.
std::optional<std::string> get_env(const char* name);
/// An empty `value` unsets the variable.
void set_env(const char* name, const std::string& value);
std::string get_host_name();
/// Returns the name of the effective user from /etc/passwd. The fallback is $USER with the uid, because the environment
/// is not trustworthy.
std::string get_account_name();
int64_t get_pid();
std::string get_temporary_directory();
std::string get_executable_path();
/// Creates a temporary directory with mode 0700, and returns its path, which is short enough for Unix sockets in it.
std::string create_private_directory();
/// True if `path` exists and the effective user owns it. In a shared directory, another user may have recreated a
/// removed path.
bool is_owned_by_current_user(const std::string& path);
/// Returns the bytes available for a child's arguments and their pointers, after the environment and a 32 KiB margin.
size_t get_max_argument_bytes();
/// Returns how many more descriptors this process may open.
size_t count_free_descriptors();
unsigned count_usable_cores();

inline constexpr int standard_output = 1;
inline constexpr int standard_error = 2;
bool is_terminal(int descriptor);
unsigned get_terminal_width(int descriptor);

}  // namespace ctq::os
