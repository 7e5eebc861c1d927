#pragma once

#include <utility>

#include "ctq/error.hpp"

namespace ctq::cli {

/// The programs' exit codes, after sysexits.h.
enum class ExitCode {
    ok = 0,
    failure = 1,
    /// Only for `status --check`, because Nagios knows no higher code.
    check_failed = 3,
    usage = 64,
    invalid_data = 65,
    not_found = 66,
    unavailable = 69,
    io = 74,
    temporary_failure = 75,
    config = 78,
};

inline ExitCode to_exit_code(ErrorKind kind) {
    switch (kind) {
        case ErrorKind::unhealthy: return ExitCode::failure;
        case ErrorKind::usage: return ExitCode::usage;
        case ErrorKind::invalid_data: return ExitCode::invalid_data;
        case ErrorKind::not_found: return ExitCode::not_found;
        case ErrorKind::unavailable: return ExitCode::unavailable;
        case ErrorKind::io:
        case ErrorKind::corruption: return ExitCode::io;
        case ErrorKind::config: return ExitCode::config;
        case ErrorKind::held:
        case ErrorKind::contention:
        case ErrorKind::paused:
        case ErrorKind::queue_full:
        case ErrorKind::timeout: return ExitCode::temporary_failure;
    }
    std::unreachable();
}

}  // namespace ctq::cli
