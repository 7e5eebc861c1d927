#pragma once

#include <string_view>

#include "config/config.hpp"

namespace ctq::worker {

/// How DSpace treats one curation task. The defaults are safe for any task.
struct DspaceTaskTraits {
    /// DSpace prints status lines, as it does from 7.4 on.
    bool has_status_lines = true;
    /// The task's work is lost unless DSpace commits it.
    bool needs_commit = true;
    /// DSpace commits after each item of a container, as it does from 10.0 on.
    bool commits_each_item = false;
    /// A failure or an error may end DSpace's iteration over a container, although DSpace exits 0.
    bool may_suspend = true;
    /// The task is destructive or affects other objects, so it never continues item by item.
    bool is_destructive = false;
    /// The task's entries must run one at a time, because DSpace shuffles a batch.
    bool keeps_order = false;
};

/// Combines what is known about the standard task `name` with its `settings`. Requires `config.dspace`.
DspaceTaskTraits get_dspace_task_traits(std::string_view name, const TaskConfig& settings, const Config& config);

}  // namespace ctq::worker
