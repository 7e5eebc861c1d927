#include "report/store_health.hpp"

#include <algorithm>

#include "util/text.hpp"

namespace ctq::report {
namespace {

// Writes fail before the last block or inode is used, because a queue file is rewritten beside the old one. So a file
// system is full below these limits. The limit in bytes is lowered to 5% of a small file system.
constexpr uint64_t min_available_bytes = uint64_t{64} << 20;
constexpr uint64_t min_available_inodes = 32;

bool is_out_of_inodes(const os::DiskSpace& space) {
    return space.available_inodes && *space.available_inodes < min_available_inodes;
}

bool is_disk_full(const os::DiskSpace& space) {
    return space.available_bytes < std::min(min_available_bytes, space.total_bytes / 20) || is_out_of_inodes(space);
}

std::string format_problem(const std::string& prefix, const HealthIssue& issue) {
    return fmt::format("{}{}{}{}", prefix, issue.description, issue.remedy.empty() ? "" : "; ", issue.remedy);
}

}  // namespace

std::vector<HealthIssue> StoreHealth::list_issues() const {
    std::vector<HealthIssue> issues;
    if (is_directory_missing)
        issues.push_back(
            {"there is no queue directory " + location, "check the path, and that its file system is mounted"});
    for (const auto& [path, space] : full_directories) {
        const std::string remainder = is_out_of_inodes(space)
                                          ? format_count(space.available_inodes.value_or(0), "inode", "inodes")
                                          : format_size(space.available_bytes);
        issues.push_back({fmt::format("the disk of {} is full, with {} left", path, remainder),
                          "free some space, or entries can be neither added nor run"});
    }
    for (const std::string& error : config_errors)
        issues.push_back({"the configuration stops the worker: " + error, "after an edit: ctq check"});
    return issues;
}

void measure_disk_space(const std::string& directory, const StringList& queues, StoreHealth& health) {
    const auto measure_directory = [&](const std::string& path) {
        const auto space = os::get_disk_space(path);
        if (!space) return;
        health.available_bytes = std::min(health.available_bytes.value_or(UINT64_MAX), space->available_bytes);
        if (is_disk_full(*space) && !health.full_directories.contains(directory))
            health.full_directories[path] = *space;
    };
    measure_directory(directory);
    for (const std::string& queue : queues) measure_directory(fmt::format("{}/{}", directory, queue));
}

StringList list_problems(const StoreHealth& health, const std::vector<QueueStatus>& statuses) {
    StringList problems;
    for (const HealthIssue& issue : health.list_issues()) problems.push_back(format_problem("", issue));
    for (const QueueStatus& status : statuses) {
        if (status.count_serious_issues() == 0) continue;
        std::vector<HealthIssue> issues = status.issues;
        std::ranges::stable_partition(issues, &HealthIssue::is_serious);
        for (const HealthIssue& issue : issues) problems.push_back(format_problem(status.queue + ": ", issue));
    }
    return problems;
}

}  // namespace ctq::report
