#include "worker/runners/dspace/dspace_runner.hpp"

#include <algorithm>
#include <set>

#include <unistd.h>

#include "os/directory.hpp"
#include "util/text.hpp"
#include "worker/runners/dspace/entry_results.hpp"
#include "worker/runners/dspace/item_iteration.hpp"
#include "worker/runners/dspace/outage_detector.hpp"
#include "worker/runners/dspace/scratch_queue.hpp"

namespace ctq::worker {
namespace {

/// Adapts the umask, and under root the account, of DSpace to the queue `directory`. A task that edits an item makes
/// DSpace enqueue, and Tomcat must be able to write to the files that this creates.
void apply_directory_ownership(os::SpawnOptions& spawn_options, const std::string& directory) {
    const os::FileStatus status = os::Directory::open_or_create(directory).file().get_status();
    spawn_options.unmasked_mode = status.mode & 0770;
    if (::geteuid() != 0 || status.owner == 0) return;
    spawn_options.account = os::find_local_account(status.owner).value_or(os::Account{status.owner, {status.group}});
    const os::Account& owner = *spawn_options.account;
    spawn_options.environment = {"USER=" + owner.name, "LOGNAME=" + owner.name, "HOME=" + owner.home_directory};
}

constexpr const char* nonexistent_object = "ctq/no-such-object";

ItemIteration::Limits get_iteration_limits(const Run& run, const Job& job) {
    // `begin_attempt` has counted this attempt only if the job runs alone. A probe costs no attempt.
    const uint32_t attempt = job.state.attempt_count + (run.jobs.size() > 1 ? 1 : 0);
    return {.is_last_attempt = attempt >= run.task->max_attempts && !run.is_probe,
            .max_batch_size = run.task->max_batch_size,
            .max_output_bytes = run.task->max_output_bytes};
}

/// What one DSpace process is to do for a run.
struct LaunchRequest {
    std::string task;
    std::vector<ScratchQueue::Request> requests;
    /// True if it lists a container, so that the settings of the run's task do not apply.
    bool is_listing = false;
    /// True if it has a single object, on which DSpace has failed before.
    bool is_retry = false;
    /// Returns the result of each job. It is called only if DSpace has started an object.
    std::function<std::vector<JobResult>(const DspaceLaunch&)> make_results;
};

LaunchRequest make_entry_request(const Run& run) {
    const Job& first_job = run.jobs.front();
    LaunchRequest request{
        .task = std::string(first_job.task()),
        .is_retry = run.jobs.size() == 1 && (first_job.state.attempt_count > 1 || first_job.state.batch_limit == 1)};
    for (const Job& job : run.jobs)
        request.requests.push_back({std::string(job.entry().user()), std::string(job.entry().object())});
    request.make_results = [&run](const DspaceLaunch& launch) {
        std::vector<JobResult> results;
        results.reserve(run.jobs.size());
        for (size_t i = 0; i < run.jobs.size(); ++i)
            results.push_back(
                make_entry_result(launch, launch.output.objects[i], get_iteration_limits(run, run.jobs[i])));
        return results;
    };
    return request;
}

/// Returns the next step for the only job of `run`, which continues item by item.
LaunchRequest make_item_request(const Run& run) {
    const Job& job = run.jobs.front();
    const auto iteration =
        std::make_shared<ItemIteration>(parse_item_progress(job.state.item_progress), get_iteration_limits(run, job));
    const bool is_listing = iteration->needs_listing();
    LaunchRequest request{.task = is_listing ? listing_task : std::string(job.task()), .is_listing = is_listing};
    for (std::string& object : is_listing ? StringList{iteration->get_container_handle()} : iteration->select_batch())
        request.requests.push_back({std::string(job.entry().user()), std::move(object)});
    request.is_retry =
        request.requests.size() == 1 && (job.state.attempt_count > 1 || iteration->is_next_item_suspect());
    request.make_results = [iteration, is_listing](const DspaceLaunch& launch) {
        std::vector<JobResult> results;
        results.push_back(is_listing ? iteration->apply_listing(launch) : iteration->apply_batch(launch));
        return results;
    };
    return request;
}

class DspaceRunner final : public Runner {
public:
    explicit DspaceRunner(const RunnerContext& context)
        : context_(context), config_(*context.config.dspace), outage_detector_(context.warn) {}

    bool has_capacity(const Task& task, const BatchKey& key) const override {
        if (!unavailable_reason_.empty() || outage_detector_.is_suspended(key.task)) return false;
        return !running_tasks_.contains(key.task) || !get_traits(key.task, task).keeps_order;
    }

    /// Ends the batch before an object that Java may print like an earlier one, as their statuses would be ambiguous.
    size_t assign_run(Run& run) override {
        const Job& first_job = run.jobs.front();
        if (!first_job.state.item_progress.empty() || get_traits(first_job.task(), *run.task).keeps_order) return 1;
        std::set<std::string> printed_names;
        const auto ends_batch = [&](const Job& job) {
            return !job.state.item_progress.empty() ||
                   !printed_names.insert(strip_non_ascii(job.entry().object())).second;
        };
        return static_cast<size_t>(std::ranges::find_if(run.jobs, std::ref(ends_batch)) - run.jobs.begin());
    }

    WaitStatus poll_timers(Time now) override {
        WaitStatus status = outage_detector_.poll_timers(now);
        if (!unavailable_reason_.empty())
            status.blockers.push_back({.kind = Blocker::Kind::runner_failed, .reason = unavailable_reason_});
        return status;
    }

    void start_run(Run& run) override {
        const Job& first_job = run.jobs.front();
        const std::string task(first_job.task());
        if (!config_.status_lines && !known_tasks_.contains(task)) return probe_task(run, task);
        start_launch(run, first_job.state.item_progress.empty() ? make_entry_request(run) : make_item_request(run));
    }

private:
    DspaceTaskTraits get_traits(std::string_view name, const Task& task) const {
        return get_dspace_task_traits(name, task, context_.config);
    }

    void start_launch(Run& run, const LaunchRequest& request) {
        const std::string run_task(run.jobs.front().task());
        StringList objects;
        for (const ScratchQueue::Request& object_request : request.requests) objects.push_back(object_request.object);
        const auto parser = std::make_shared<DspaceOutputParser>(
            request.task, objects, request.is_listing ? OutputSample::default_max_bytes : run.task->max_output_bytes);
        const auto scratch_queue =
            std::make_shared<ScratchQueue>(get_queue_directory(), request.task, request.requests, context_.warn);

        ChildSpec spec{.spawn_options =
                           make_spawn_options({"-q", scratch_queue->get_queue_name()},
                                              request.is_listing ? StringList() : run.task->dspace_arguments)};
        spec.spawn_options.inherited_fds = {scratch_queue->get_liveness_fd()};
        spec.on_stdout = [this, parser](std::string_view bytes) {
            parser->parse_output(bytes);
            context_.echo_output(bytes);
        };
        spec.on_exit = [this, &run, run_task, request, parser, scratch_queue](const CommandResult& result) {
            running_tasks_.erase(running_tasks_.find(run_task));
            finish_launch(
                run, request,
                {parser->finish_parsing(), result, get_traits(run_task, *run.task), scratch_queue->is_released()});
        };
        // Behind a launcher like `docker exec`, DSpace is not a descendant, but its argv has the scratch queue's name.
        start_local_command(context_, run, std::move(spec), scratch_queue->get_queue_name());
        running_tasks_.insert(run_task);
    }

    void finish_launch(Run& run, const LaunchRequest& request, const DspaceLaunch& launch) {
        const bool is_stopped = launch.command_result.is_stopped;
        if (launch.output.started_count == 0) {
            std::vector<JobResult> results(run.jobs.size());
            if (!is_stopped) on_startup_failure(run, launch, results.front());
            return run.complete(std::move(results));
        }
        if (!is_stopped && !request.is_listing)
            outage_detector_.record_launch(request.task, launch, request.is_retry, context_.store.now());
        run.complete(request.make_results(launch));
    }

    std::string get_queue_directory() const { return config_.dir ? *config_.dir : context_.get_queue_directory(); }

    os::SpawnOptions make_spawn_options(const StringList& curate_arguments, const StringList& task_arguments) const {
        os::SpawnOptions spawn_options{.arguments = config_.command};
        for (const StringList& arguments :
             {StringList{"curate"}, curate_arguments, StringList{"-e", config_.eperson, "-v"}, task_arguments})
            spawn_options.arguments.insert(spawn_options.arguments.end(), arguments.begin(), arguments.end());
        apply_directory_ownership(spawn_options, get_queue_directory());
        return spawn_options;
    }

    /// Checks whether DSpace knows `task`, because DSpace 6 reports an unknown task only if its command line names it.
    /// Unless the task is unknown, the jobs of `run` stay pending and are charged no attempt.
    void probe_task(Run& run, const std::string& task) {
        const auto output = std::make_shared<OutputSample>(size_t{64} * 1024);
        ChildSpec spec{.spawn_options =
                           make_spawn_options({"-t", task, "-i", nonexistent_object}, run.task->dspace_arguments)};
        spec.on_stdout = [output](std::string_view bytes) { output->append(bytes); };
        spec.on_exit = [this, &run, task, output](const CommandResult& result) {
            const std::string unresolved_message = fmt::format("Task: {} not resolved", task);
            if (output->to_string().contains(unresolved_message))
                return run.complete(
                    {{Outcome::fail,
                      fmt::format("unknown task {}: DSpace cannot resolve or initialize it", quote(task)),
                      unresolved_message}});
            // DSpace 7 proceeds to the object. It reports an unknown task in a queue without this probe.
            const bool is_conclusive =
                output->to_string().contains("Starting curation") || output->to_string().contains(nonexistent_object);
            if (is_conclusive) known_tasks_.insert(task);
            if (!is_conclusive && !result.is_stopped && ++inconclusive_probe_counts_[task] == 3) {
                context_.warn(fmt::format("cannot tell whether DSpace knows task {} ({}); see its log", quote(task),
                                          result.describe_exit()));
                known_tasks_.insert(task);
            }
            run.complete({JobResult()});
        };
        start_local_command(context_, run, std::move(spec));
    }

    /// Disables the runner, because DSpace exited before its first object. Attaches the output to `first_result`.
    void on_startup_failure(const Run& run, const DspaceLaunch& launch, JobResult& first_result) {
        const bool is_queue_unread = launch.has_exited_cleanly() && !launch.is_queue_released;
        const std::string reason =
            is_queue_unread ? "DSpace exited 0 without reading the scratch queue, which costs no attempt"
                            : fmt::format("DSpace exited before the first entry ({}), which costs no attempt",
                                          launch.describe_crash());
        const std::string advice =
            is_queue_unread
                ? "check that its plugin.single.org.dspace.curate.TaskQueue is org.dspace.curate.FileTaskQueue"
                : "check that it starts, that it knows " + config_.eperson;
        first_result.item_results.push_back({std::string(run.jobs.front().entry().object()), Outcome::later,
                                             EntryState::pending, reason, launch.output.sample.to_string()});
        unavailable_reason_ = attach_launch_output(
            fmt::format("{}; {}, and that its curate.taskqueue.dir is {}", reason, advice, get_queue_directory()),
            launch);
    }

    const RunnerContext& context_;
    const DspaceConfig& config_;
    std::set<std::string> known_tasks_;
    std::map<std::string, int> inconclusive_probe_counts_;
    /// The task of each run whose DSpace process has not ended.
    std::multiset<std::string> running_tasks_;
    OutageDetector outage_detector_;
    std::string unavailable_reason_;
};

}  // namespace

std::unique_ptr<Runner> make_dspace_runner(const RunnerContext& context) {
    return std::make_unique<DspaceRunner>(context);
}

}  // namespace ctq::worker
