#include "store/files/disk_reserve.hpp"

#include <algorithm>

namespace ctq::files {
namespace {

constexpr const char* drain_reserve_name = "reserve";
/// Enough for a full history log and its sealed form.
constexpr uint64_t max_drain_reserve_bytes = 2 * HistoryStorage::max_log_bytes;

}  // namespace

bool SpaceReservation::try_grow(uint64_t size) {
    if (size <= size_) return true;
    // This is the only check on a file system that has no unnamed files or no preallocation.
    if (queue_.state().file().get_free_bytes() < size - size_) return false;
    if (!file_) file_ = os::File::create_unnamed(queue_.state().path());
    try {
        if (file_) file_.reserve(0, size);
    } catch (const Error& error) {
        if (!error.is_out_of_space()) throw;
        return false;
    }
    size_ = size;
    return true;
}

void SpaceReservation::release() {
    file_ = {};
    size_ = 0;
}

void grow_drain_reserve(const QueueDirectory& queue, const QueueMutexGuard& queue_mutex, uint64_t queue_bytes) {
    queue_mutex.assert_held(queue.state());
    try {
        const uint64_t size =
            std::min({queue_bytes, max_drain_reserve_bytes, queue.state().file().get_free_bytes() / 4});
        if (size > 0) queue.state().open_or_create_file(drain_reserve_name).reserve(0, size);
    } catch (const Error& error) {
        queue.options().warn(error.what());
    }
}

void release_drain_reserve(const QueueDirectory& queue) {
    queue.state().remove_file(drain_reserve_name);
}

void release_drain_reserve_if_needed(const QueueDirectory& queue) {
    if (!queue.state().get_status(drain_reserve_name)) return;
    // An allocation also reveals an exhausted quota, which the free space does not show.
    if (!SpaceReservation(queue).try_grow(max_drain_reserve_bytes)) release_drain_reserve(queue);
}

}  // namespace ctq::files
