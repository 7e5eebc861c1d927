#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ctq/store.hpp"

namespace ctq {

/// Returns a description of the first kind of data found in `queue`, or "" if it has none.
std::string_view describe_queue_content(QueueInspector& store, const std::string& queue);

struct ImportResult {
    uint64_t queue_count = 0;
    /// An error for each queue that was left out, because it has content in the store or is held.
    std::vector<Error> rejections;
};

/// Loads the export in `source` into `store`. No queue is published before the whole export has been verified.
ImportResult import_queues(Store& store, const Source& source, std::string_view source_name);

}  // namespace ctq
