#pragma once

#include <list>
#include <map>

#include "worker/active_run.hpp"
#include "worker/runner_context.hpp"

namespace ctq::worker {

using RunnerFactory = std::function<std::unique_ptr<Runner>(Task::RunnerKind, const RunnerContext&)>;

/// Owns the generations of the worker's configuration, each with its tasks and runners. An old generation is destroyed
/// when its last run and its last persistent process have ended.
class ConfigReloader {
public:
    /// `make_context` creates the context for the runners of one generation. Throws if a task in `config` is invalid.
    ConfigReloader(const Config& config, TaskOptions options, RunnerFactory make_runner,
                   std::function<RunnerContext(const Config&)> make_context, WarningHandler warn);

    /// Returns the last valid configuration.
    const Config& config() const { return generations_.back()->config; }
    /// The result shares ownership of the generation's configuration and runners.
    std::shared_ptr<const ConfigGeneration> get_current_generation() const {
        return {generations_.back(), &generations_.back()->generation};
    }

    /// Reloads the file and returns whether there is a new generation. If the file is invalid, this warns once for each
    /// distinct error and keeps the current generation.
    bool reload_if_changed();
    /// Returns false if the latest `reload_if_changed` found the file invalid.
    bool is_file_valid() const { return config_error_.empty(); }

    /// Makes the following calls of `poll_runners` shut down the runners of the current generation too.
    void begin_shutdown() { is_shutting_down_ = true; }
    /// Returns whether a runner of any generation still has processes.
    bool has_processes() const;
    /// Calls `Runner::confirm_answers` on all runners, and returns true if any does.
    bool confirm_answers();
    /// Polls the runners of all generations, destroys the unused generations, and returns the merged status.
    WaitStatus poll_runners(Time now);

private:
    struct GenerationState {
        Config config;
        std::optional<RunnerContext> context;
        ConfigGeneration generation;
        /// Each is created on its first use.
        std::map<Task::RunnerKind, std::unique_ptr<Runner>> runners;

        bool has_processes() const;
    };

    void add_generation(Config config);

    TaskOptions options_;
    RunnerFactory make_runner_;
    std::function<RunnerContext(const Config&)> make_context_;
    WarningHandler warn_;
    /// Oldest first. Never empty.
    std::list<std::shared_ptr<GenerationState>> generations_;
    std::string config_error_;
    bool is_shutting_down_ = false;
};

}  // namespace ctq::worker
