#pragma once

#include <string>

#include "worker/completion_queue.hpp"
#include "worker/runners/dspace/dspace_output.hpp"
#include "worker/runners/dspace/task_traits.hpp"

namespace ctq::worker {

/// A DSpace process that has ended. Its methods determine which of the work that it printed DSpace has kept. An
/// `object` parameter is an element of `output.objects`.
struct DspaceLaunch {
    DspaceOutput output;
    CommandResult command_result;
    DspaceTaskTraits traits;
    /// True if DSpace deleted the scratch queue's file, which it does after the last object and before its commit.
    bool is_queue_released = false;

    bool has_exited_cleanly() const;
    /// True if the scratch queue had one object.
    bool has_single_object() const { return output.objects.size() == 1; }
    /// True if the process ended during its work on `object`.
    bool is_interrupted(const DspaceObject& object) const;
    /// True if DSpace got to the end of `object` and has kept its work on it.
    bool is_finished(const DspaceObject& object) const;
    /// Returns the number of statuses of `object`, from the first, whose work DSpace has kept.
    size_t count_kept_statuses(const DspaceObject& object) const;
    /// True if `object`, which is not finished, may have caused the crash, so that it must run alone.
    bool is_suspect(const DspaceObject& object) const;

    /// Returns the exit status and the exception's line.
    std::string describe_crash() const;
    /// Returns the result for an `object` that is finished and has at most one status.
    JobResult make_object_result(const DspaceObject& object) const;
    /// Returns the error for an object that ran alone and is not finished.
    JobResult make_crash_result() const;
};

/// Returns `message`, followed by the indented sample of the output of `launch`.
std::string attach_launch_output(const std::string& message, const DspaceLaunch& launch);

}  // namespace ctq::worker
