#include "worker/runners/dspace/launch.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

namespace ctq::worker {
namespace {

bool is_uuid(std::string_view name) {
    const auto is_uuid_character = [](unsigned char c) { return std::isxdigit(c) != 0 || c == '-'; };
    return name.size() == 36 && std::ranges::count(name, '-') == 4 && std::ranges::all_of(name, is_uuid_character);
}

/// Returns how to name an object that DSpace cannot find as `name`, which is not a handle.
std::string_view get_naming_advice(std::string_view name) {
    if (name == "all") return "DSpace takes 'all' only on its command line, so give the site's handle, PREFIX/0";
    return is_uuid(name) ? "only DSpace 7.6.7, 8.4, 9.3, 10.0 and later take UUIDs, so give its handle"
                         : "give its handle, PREFIX/NUMBER";
}

std::string describe_missing_status(const DspaceObject& object, const DspaceOutput& output) {
    if (is_uuid(object.name))
        return "DSpace printed no status for it, as for the UUID of a bitstream or a bundle; give that of its item";
    return output.has_status ? "DSpace printed no status for it"
                             : "DSpace printed no status; before 7.4, set status_lines = false";
}

}  // namespace

bool DspaceLaunch::has_exited_cleanly() const {
    return command_result.exit_code == 0 && command_result.termination_reason.empty() && !command_result.is_stopped;
}

bool DspaceLaunch::is_interrupted(const DspaceObject& object) const {
    return !has_exited_cleanly() && !is_queue_released && output.last_started_index &&
           &object == &output.objects[*output.last_started_index];
}

bool DspaceLaunch::is_finished(const DspaceObject& object) const {
    if (has_exited_cleanly()) return true;
    if (!object.is_started || is_interrupted(object)) return false;
    // DSpace commits only within a container, and not between the entries of a queue.
    return !traits.needs_commit || (traits.commits_each_item && object.statuses.size() > 1 &&
                                    !(traits.may_suspend && object.statuses.back().is_failure()));
}

size_t DspaceLaunch::count_kept_statuses(const DspaceObject& object) const {
    const size_t status_count = object.statuses.size();
    if (!traits.needs_commit || is_finished(object)) return status_count;
    if (!traits.commits_each_item || status_count == 0) return 0;
    // The commit follows the status line, so only work on the next item proves the last one.
    return is_interrupted(object) && output.has_task_exception ? status_count : status_count - 1;
}

bool DspaceLaunch::is_suspect(const DspaceObject& object) const {
    if (output.started_count == 1) return true;
    // After its status, the size of the transaction is a likelier cause than the object.
    return is_interrupted(object) && (object.statuses.empty() || !traits.needs_commit);
}

std::string DspaceLaunch::describe_crash() const {
    const std::string exit_status = command_result.describe_exit();
    return output.exception_line.empty() ? exit_status : fmt::format("{}: {}", exit_status, output.exception_line);
}

JobResult DspaceLaunch::make_object_result(const DspaceObject& object) const {
    if (!object.is_started) return {.outcome = Outcome::error, .reason = "DSpace's output never mentioned this object"};
    if (object.statuses.empty()) {
        return {.outcome = traits.has_status_lines ? Outcome::error : Outcome::unconfirmed,
                .reason = traits.has_status_lines ? describe_missing_status(object, output) : "",
                .output = object.report.to_string(),
                .is_started = true};
    }
    const DspaceStatus& status = object.statuses.front();
    JobResult result{
        .outcome = status.outcome, .reason = status.reason, .output = status.text.to_string(), .is_started = true};
    // DSpace prints the handle of an object that it has found. For an unknown one it prints the given name, and the
    // task fails with no result.
    if (result.output.ends_with(fmt::format(" performed on: {} with status: 1\n", object.name))) {
        result.reason += object.name.contains('/')
                             ? " with no result, as when there is no object with this handle"
                             : fmt::format(", as DSpace found no such object; {}", get_naming_advice(object.name));
    }
    return result;
}

JobResult DspaceLaunch::make_crash_result() const {
    JobResult result{.outcome = Outcome::error,
                     .reason = "DSpace stopped at this object: " + describe_crash(),
                     .output = output.sample.to_string(),
                     .batch_limit = 1,
                     .is_started = true};
    if (result.output.contains("curation for workflow items is no longer supported"))
        result.reason += fmt::format("; {}", get_naming_advice(output.objects.front().name));
    return result;
}

std::string attach_launch_output(const std::string& message, const DspaceLaunch& launch) {
    std::string text = message + "\n" + indent_lines(launch.output.sample.to_string(), "    | ");
    text.pop_back();
    return text;
}

}  // namespace ctq::worker
