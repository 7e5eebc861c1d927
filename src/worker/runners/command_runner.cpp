#include "worker/runners/command_runner.hpp"

#include "worker/attempts.hpp"

namespace ctq::worker {
namespace {

/// The output of one command.
struct CapturedOutput {
    OutputSample sample;
    /// Its complete standard output, if that is to be forwarded to the worker's.
    os::OutputBuffer stdout_buffer;
    /// Set if `stdout_buffer` could not be written.
    std::optional<Error> error;
};

class CommandRunner final : public Runner {
public:
    explicit CommandRunner(const RunnerContext& context)
        : context_(context), max_argument_bytes_(os::get_max_argument_bytes()) {}

    bool has_capacity(const Task& /*task*/, const BatchKey& /*key*/) const override { return !output_error_; }
    size_t assign_run(Run& run) override { return run.task->command.count_fitting_jobs(run.jobs, max_argument_bytes_); }
    WaitStatus poll_timers(Time /*now*/) override {
        if (!output_error_) return {};
        return {.blockers = {{.kind = Blocker::Kind::runner_failed, .error = output_error_}}};
    }

    void start_run(Run& run) override {
        const auto captured =
            std::make_shared<CapturedOutput>(CapturedOutput{OutputSample(run.task->max_output_bytes)});
        const Sink echo_output = [this, captured](std::string_view bytes) {
            captured->sample.append(bytes);
            context_.echo_output(bytes);
        };
        const Sink buffer_output = [captured, &run](std::string_view bytes) {
            capture_stdout(*captured, bytes, run.task->output_mode == Task::OutputMode::forward);
        };
        const auto on_exit = [this, &run, captured](CommandResult result) {
            result.output = captured->sample.to_string();
            forward_stdout(run, *captured, make_job_result(run, std::move(result)));
        };
        const bool is_echoed = run.task->output_mode == Task::OutputMode::echo;
        try {
            start_local_command(
                context_, run,
                {.spawn_options = {.arguments = run.task->command.expand_arguments(run.get_values(), run.jobs),
                                   .environment = make_job_environment(run.get_values(), run.jobs)},
                 .on_stdout = is_echoed ? echo_output : buffer_output,
                 .on_stderr = is_echoed ? nullptr : echo_output,
                 .on_exit = on_exit,
                 .success_codes = run.task->skip_codes});
            run.is_started = true;
        } catch (const Error& error) {
            if (error.is_resource_exhausted()) throw;
            on_exit({.termination_reason = error.what()});
        }
    }

private:
    static void capture_stdout(CapturedOutput& captured, std::string_view bytes, bool is_forwarded) {
        captured.sample.append(bytes);
        try {
            if (is_forwarded && !captured.error) captured.stdout_buffer.append(bytes);
        } catch (const Error& error) {
            captured.error = error;
        }
    }

    /// Forwards the standard output of a command that succeeded or skipped. The output is part of the work, so
    /// the run is completed only once it is written. After a write error the jobs stay pending.
    void forward_stdout(Run& run, CapturedOutput& captured, JobResult result) {
        const bool should_forward = result.outcome == Outcome::success || result.outcome == Outcome::skip;
        if (!should_forward || captured.stdout_buffer.size() == 0) return run.complete({std::move(result)});
        const auto on_written = [this, &run, result = std::move(result)](const std::optional<Error>& error) {
            if (error && !output_error_)
                output_error_ =
                    Error(ErrorKind::io,
                          fmt::format("{}; the entries whose output is missing stay in the queue", error->what()));
            run.complete({error ? JobResult() : result});
        };
        if (captured.error || output_error_) return on_written(captured.error ? captured.error : output_error_);
        context_.standard_output.enqueue_output(std::move(captured.stdout_buffer), on_written);
    }

    const RunnerContext& context_;
    size_t max_argument_bytes_;
    /// The first error from forwarding output. It stops the worker.
    std::optional<Error> output_error_;
};

}  // namespace

std::unique_ptr<Runner> make_command_runner(const RunnerContext& context) {
    return std::make_unique<CommandRunner>(context);
}

}  // namespace ctq::worker
