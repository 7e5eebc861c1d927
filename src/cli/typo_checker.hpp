#pragma once

#include <set>

#include "config/config.hpp"
#include "ctq/queue_inspector.hpp"

namespace ctq::cli {

/// Returns `known_queues` without those that differ from `queue` only by a number, as `batch-1` does from `batch-2`.
StringList remove_numbered_variants(std::string_view queue, StringList known_queues);

/// Detects probable typos in the task, object and queue names of an enqueue, if the configuration defines tasks. Any
/// name is valid, so it only produces warnings.
class TypoChecker {
public:
    explicit TypoChecker(const Config& config) : config_(config) {}

    void check_task_list(std::string_view task_list) {
        if (!config_.tasks.empty() && task_list != last_task_list_) check_task_names(task_list);
    }
    /// Warns if `object` is a task's name, as when a task list was separated by a space instead of a comma.
    void check_object_argument(const std::string& object);

    /// Returns all warnings, including one if `queue` is new and resembles a known queue. Call it before `queue` is
    /// created.
    std::set<std::string> collect_warnings(QueueInspector& store, const std::string& queue);

private:
    void check_task_names(std::string_view task_list);

    const Config& config_;
    /// Consecutive entries usually have the same task list, which is then checked once.
    std::string last_task_list_;
    std::set<std::string, std::less<>> unknown_tasks_;
    std::set<std::string> warnings_;
};

}  // namespace ctq::cli
