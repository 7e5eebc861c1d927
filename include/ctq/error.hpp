#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ctq {

/// Why an operation failed. Handlers test the kind; only the command-line layer maps it to an exit code.
enum class ErrorKind {
    usage,         ///< invalid arguments
    invalid_data,  ///< invalid input
    not_found,     ///< no such queue, ticket or file
    unavailable,   ///< the database or a server cannot be reached
    io,            ///< a system call or a statement failed
    corruption,    ///< stored state fails its checksum or cannot be parsed
    config,        ///< invalid configuration, or a stored format that is too new
    held,          ///< a ticket, a barrier or a DSpace lock has another holder
    contention,    ///< another process is making a conflicting change
    paused,        ///< the queue is paused
    queue_full,    ///< the queue is at its configured capacity
    timeout,       ///< a wait reached its deadline
    unhealthy,     ///< a health check has found a problem
};

/// A failure whose message is ready for the user: it names the operation, the object, the cause and any remedy.
class Error : public std::runtime_error {
public:
    /// `system_error` is the `errno` of the failed system call, or 0.
    Error(ErrorKind kind, const std::string& message, int system_error = 0)
        : std::runtime_error(message), kind_(kind), system_error_(system_error) {}

    ErrorKind kind() const { return kind_; }
    int system_error() const { return system_error_; }
    /// True if another process holds or is changing the resource, so that the same call may succeed later.
    bool is_busy() const { return kind_ == ErrorKind::held || kind_ == ErrorKind::contention; }
    bool is_out_of_space() const { return system_error_ == ENOSPC || system_error_ == EDQUOT; }
    /// True if this process or the machine has temporarily run out of processes, memory or file descriptors.
    bool is_resource_exhausted() const {
        return system_error_ == EAGAIN || system_error_ == ENOMEM || system_error_ == EMFILE || system_error_ == ENFILE;
    }

private:
    ErrorKind kind_;
    int system_error_;
};

/// A stored record or segment fails its checksum or cannot be parsed.
class CorruptionError : public Error {
public:
    /// `cause` says what was found and what was expected.
    explicit CorruptionError(const std::string& cause) : CorruptionError("corrupt record", cause) {}

    /// Returns the same error with a message that names `location`, such as a path and an offset.
    CorruptionError add_location(std::string_view location) const {
        return {fmt::format("corrupt record in {}", location), cause_.what()};
    }
    const char* cause() const { return cause_.what(); }

private:
    CorruptionError(const std::string& subject, const std::string& cause)
        : Error(ErrorKind::corruption, subject + ": " + cause), cause_(cause) {}

    /// Unlike `std::string`, this type can be copied without throwing, as an exception's members must be.
    std::runtime_error cause_;
};

template <class... Args>
[[noreturn]] void throw_error(ErrorKind kind, fmt::format_string<Args...> message, Args&&... args) {
    throw Error(kind, fmt::format(message, std::forward<Args>(args)...));
}

/// Receives a warning for the user. The operation that issued it continues.
using WarningHandler = std::function<void(const std::string&)>;

/// A `WarningHandler` or `Sink` that discards its argument.
inline void ignore(std::string_view /*text*/) {}

}  // namespace ctq
