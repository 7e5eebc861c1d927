#pragma once

#include <memory>

#include "worker/runner.hpp"
#include "worker/runners/local_command.hpp"

namespace ctq::worker {

/// Returns the runner for persistent commands on this machine. `context` must outlive it.
std::unique_ptr<Runner> make_persistent_runner(const RunnerContext& context);

}  // namespace ctq::worker
