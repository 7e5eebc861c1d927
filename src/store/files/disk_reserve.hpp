#pragma once

#include <cstdint>

#include "store/files/queue_directory.hpp"

// No entry leaves a queue without its event, and an event needs disk space. Two kinds of preallocated blocks provide it
// when other programs have filled the disk:
//
// - A worker holds a `SpaceReservation` for the outcomes of its running tasks.
// - A queue that is large enough for its removal to free space has a drain reserve, `.ctq/reserve`. Readers, cancel and
//   release give it up when the disk is nearly full. The file's size is 0, so that no backup copies its blocks.

namespace ctq::files {

/// Disk space in an unnamed file, which the kernel frees when the process ends.
class SpaceReservation {
public:
    explicit SpaceReservation(const QueueDirectory& queue) : queue_(queue) {}

    uint64_t size() const { return size_; }
    /// Returns false if the disk or the quota has too little space for `size` bytes in total.
    bool try_grow(uint64_t size);
    void release();

private:
    const QueueDirectory& queue_;
    os::File file_;
    uint64_t size_ = 0;
};

/// The drain reserve grows in steps of this size, and a smaller queue has none.
inline constexpr uint64_t drain_reserve_step_bytes = uint64_t{256} * 1024;

/// Grows the drain reserve to `queue_bytes`, but at most to 4 MiB and to a quarter of the free space. A failure is only
/// a warning.
void grow_drain_reserve(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, uint64_t queue_bytes);
void release_drain_reserve(const QueueDirectory& queue);
/// Releases the drain reserve if less than 4 MiB is available. Call it before an operation that removes entries.
void release_drain_reserve_if_needed(const QueueDirectory& queue);

}  // namespace ctq::files
