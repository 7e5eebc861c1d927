#pragma once

#include <memory>

#include "worker/runners/local_command.hpp"

namespace ctq::worker {

/// Returns the runner that passes a batch of entries to one DSpace process, through a scratch queue. `context` must
/// outlive it.
std::unique_ptr<Runner> make_dspace_runner(const RunnerContext& context);

}  // namespace ctq::worker
