#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ctq/store.hpp"

namespace ctq::files {

/// Watches `queues` in `directory` with inotify, or all queues if `queues` is empty. Queues that are created later are
/// included. If `directory` is missing, it waits for it and does not create it.
std::unique_ptr<QueueWatcher> make_watch(const std::string& directory, const std::vector<std::string>& queues);

}  // namespace ctq::files
