#pragma once

#include <memory>

#include "worker/runners/local_command.hpp"

namespace ctq::worker {

/// Returns the runner for commands on the configured servers, which uses OpenSSH. `context` must outlive it.
std::unique_ptr<Runner> make_ssh_runner(const RunnerContext& context);

}  // namespace ctq::worker
