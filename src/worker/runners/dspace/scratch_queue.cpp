#include "worker/runners/dspace/scratch_queue.hpp"

#include "os/system.hpp"

namespace ctq::worker {
namespace {

constexpr const char* lock_file_name = "lifeline";

}  // namespace

ScratchQueue::ScratchQueue(const std::string& directory, std::string_view task, const std::vector<Request>& requests,
                           WarningHandler warn)
    : scratch_directory_(
          os::Directory::open_or_create(directory).create_subdirectory(".ctq").create_subdirectory("scratch")),
      name_(fmt::format("{:016x}", os::generate_random_number())),
      warn_(std::move(warn)) {
    remove_abandoned_queues();
    std::string lines;
    for (const Request& request : requests) {
        // DSpace may parse the second field as a number, so a timestamp replaces the entry's ticket.
        lines += fmt::format("{}|{}|{}|{}\n", request.user, os::now().time_since_epoch().count(), task, request.object);
    }
    const os::Directory queue_directory = scratch_directory_.create_subdirectory(name_);
    lock_file_ = os::write_file_atomically(queue_directory, lock_file_name, "");
    lock_file_.lock(0);
    os::write_file_atomically(queue_directory, "queue0", lines);
}

ScratchQueue::~ScratchQueue() {
    try {
        scratch_directory_.remove_all(name_);
    } catch (const std::exception& error) {
        warn_(error.what());
    }
}

bool ScratchQueue::is_released() const {
    try {
        const auto queue_directory = scratch_directory_.open_subdirectory(name_);
        return queue_directory && !queue_directory->get_status("queue0");
    } catch (const Error& error) {
        warn_(error.what());
        return false;
    }
}

void ScratchQueue::remove_abandoned_queues() const {
    for (const std::string& name : scratch_directory_.list_names()) {
        const auto queue_directory = scratch_directory_.open_subdirectory(name);
        if (!queue_directory) continue;
        // `queue0` is written after the lock is taken, so without it another worker may still be creating the queue.
        const bool is_being_created = !queue_directory->get_status("queue0") &&
                                      os::now() - queue_directory->file().get_status().modified_at < 1min;
        const os::File lock_file = queue_directory->open_file(lock_file_name, os::OpenMode::read);
        if (!is_being_created && !(lock_file && lock_file.is_locked(0))) scratch_directory_.remove_all(name);
    }
}

}  // namespace ctq::worker
