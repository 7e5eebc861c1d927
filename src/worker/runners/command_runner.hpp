#pragma once

#include <memory>

#include "worker/runners/local_command.hpp"

namespace ctq::worker {

/// Returns the runner that starts a local process for each run. `context` must outlive it.
std::unique_ptr<Runner> make_command_runner(const RunnerContext& context);

}  // namespace ctq::worker
