#include "cli/typo_checker.hpp"

#include "entry/task_list.hpp"

namespace ctq::cli {
namespace {

/// Removes each number from `name`, with any separators before it.
std::string remove_numbers(std::string_view name) {
    std::string result;
    for (const char character : name) {
        if (character >= '0' && character <= '9') {
            result.erase(result.find_last_not_of("-_. ") + 1);
        } else {
            result += character;
        }
    }
    return result;
}

}  // namespace

StringList remove_numbered_variants(std::string_view queue, StringList known_queues) {
    const std::string stem = remove_numbers(queue);
    std::erase_if(known_queues, [&](const std::string& name) { return remove_numbers(name) == stem; });
    return known_queues;
}

void TypoChecker::check_task_names(std::string_view task_list) {
    constexpr size_t max_unknown_tasks = 100;
    last_task_list_ = task_list;
    for (const std::string_view task_name : split_task_list(task_list)) {
        if (unknown_tasks_.size() >= max_unknown_tasks) break;
        const std::string task(task_name);
        if (config_.tasks.contains(task) || !unknown_tasks_.insert(task).second) continue;
        if (const auto closest_name = find_closest_name(task, get_keys(config_.tasks))) {
            warnings_.insert(fmt::format("the task {} is not in the configuration; did you mean {}?", quote(task),
                                         quote(*closest_name)));
        } else if (task.contains('/')) {
            warnings_.insert(
                fmt::format("the task {} looks like an object; the tasks come before the objects", quote(task)));
        }
    }
}

void TypoChecker::check_object_argument(const std::string& object) {
    if (!config_.tasks.contains(object)) return;
    warnings_.insert(fmt::format(
        "the object {} is the name of a task; several tasks are joined by commas, with no space", quote(object)));
}

std::set<std::string> TypoChecker::collect_warnings(QueueInspector& store, const std::string& queue) {
    if (config_.tasks.empty() || config_.queues.contains(queue) || store.has_queue(queue)) return warnings_;
    StringList known_queues = store.list_queues();
    for (const auto& [name, settings] : config_.queues) known_queues.push_back(name);
    if (const auto closest_name = find_closest_name(queue, remove_numbered_variants(queue, known_queues)))
        warnings_.insert(
            fmt::format("this creates the queue {}; did you mean {}?", quote(queue), quote(*closest_name)));
    return warnings_;
}

}  // namespace ctq::cli
