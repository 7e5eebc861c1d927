#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <fstream>

#include "coordination/lock_holder.hpp"
#include "entry/duplicate_filter.hpp"
#include "history/event.hpp"
#include "os/system.hpp"
#include "store/files/file_store.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

template <>
struct doctest::StringMaker<ctq::StringList> {
    static String convert(const ctq::StringList& strings) { return ctq::format_shell_command(strings).c_str(); }
};

namespace ctq::test {

/// A private temporary directory, which the destructor removes.
class TempDirectory {
public:
    TempDirectory() = default;
    TempDirectory(const TempDirectory&) = delete;
    TempDirectory& operator=(const TempDirectory&) = delete;
    ~TempDirectory() { boost::filesystem::remove_all(path); }

    void write_file(const std::string& name, std::string_view text, std::ios::openmode mode = std::ios::trunc) const {
        boost::filesystem::create_directories(boost::filesystem::path(path + "/" + name).parent_path());
        std::ofstream(path + "/" + name, std::ios::out | mode) << text;
    }
    std::string read_file(const std::string& name) const {
        std::ifstream file(path + "/" + name);
        return {std::istreambuf_iterator<char>(file), {}};
    }
    bool has_file(const std::string& name) const { return boost::filesystem::exists(path + "/" + name); }

    const std::string path = os::create_private_directory();
};

/// Polls `condition` every millisecond. Returns false if it is still false after 20 seconds.
inline bool wait_until(const std::function<bool()>& condition) {
    for (const auto deadline = os::SteadyClock::now() + 20s; os::SteadyClock::now() < deadline; os::sleep_for(1ms)) {
        if (condition()) return true;
    }
    return false;
}

inline std::optional<Error> catch_error(const std::function<void()>& operation) {
    try {
        operation();
        return std::nullopt;
    } catch (const Error& error) {
        return error;
    }
}

inline std::optional<ErrorKind> get_error_kind(const std::function<void()>& operation) {
    const auto error = catch_error(operation);
    return error ? std::optional(error->kind()) : std::nullopt;
}

/// Each of `requests` is `tasks|object`, an object for the task `t`, or a complete line.
inline EnqueuePayload make_test_payload(const StringList& requests) {
    std::string lines;
    for (const std::string& request : requests) {
        const auto separator_count = std::ranges::count(request, '|');
        lines += (separator_count == 3 ? "" : separator_count == 1 ? "u|1|" : "u|1|t|") + request + "\n";
    }
    return make_payload(lines);
}

/// Returns the objects of the pending entries in `queue`, including duplicates.
inline StringList list_pending_objects(Store& store, const std::string& queue = "q") {
    StringList objects;
    const auto collect_objects = [&](std::span<ScannedEntry> block) {
        for (const ScannedEntry& scanned_entry : block) objects.emplace_back(scanned_entry.entry.object());
        return true;
    };
    store.scan_pending(queue, collect_objects, ignore);
    return objects;
}

inline StringList get_job_objects(std::span<const Job> jobs) {
    StringList objects;
    for (const Job& job : jobs) objects.emplace_back(job.entry().object());
    return objects;
}

/// Reserves the entries of `objects` in queue `q` under a detached ticket.
inline void reserve_entries(Store& store, int64_t ticket_number, const StringList& objects,
                            std::optional<Time> until = std::nullopt) {
    LockHolder holder = make_process_holder(HolderKind::dequeue, store.now());
    const auto reservation = store.reserve_queue("q", {ticket_number, holder});
    reservation->scan_entries([&](std::span<ScannedEntry> block) {
        for (ScannedEntry& scanned_entry : block)
            scanned_entry.is_delivered = std::ranges::contains(objects, scanned_entry.entry.object());
        return true;
    });
    holder.is_process_scoped = false;
    holder.expires_at = until;
    reservation->detach_from_process(holder);
}

/// A file store in a temporary directory, which collects its warnings.
struct FileStoreFixture {
    TempDirectory temp_directory;
    StringList warnings;

    std::unique_ptr<Store> open_store() {
        return files::open_store(temp_directory.path,
                                 {.warn = [this](const std::string& message) { warnings.push_back(message); }});
    }
};

}  // namespace ctq::test
