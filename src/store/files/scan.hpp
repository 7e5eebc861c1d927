#pragma once

#include <cstdint>
#include <functional>

#include "entry/reader.hpp"
#include "store/files/snapshot.hpp"

namespace ctq::files {

using BadLineHandler = std::function<void(FileNumber file, const InvalidLine&)>;

/// Passes to `visit_block` the pending entries that no earlier scan of `snapshot` has visited, in queue order: by
/// watermark, and between two watermarks merged by submit time. After a complete scan, the prefix in each file's line
/// states covers the whole file.
void scan_snapshot(QueueSnapshot& snapshot, const BlockVisitor& visit_block, const BadLineHandler& on_bad_line);

/// Calls `scan_snapshot`, and passes DSpace's locks and the first 5 bad lines to `report`. Returns the number of bad
/// lines.
uint64_t scan_and_report(const QueueDirectory& queue, QueueSnapshot& snapshot, const BlockVisitor& visit_block,
                         const WarningHandler& report);

}  // namespace ctq::files
