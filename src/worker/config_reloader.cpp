#include "worker/config_reloader.hpp"

#include <algorithm>
#include <utility>

namespace ctq::worker {

ConfigReloader::ConfigReloader(const Config& config, TaskOptions options, RunnerFactory make_runner,
                               std::function<RunnerContext(const Config&)> make_context, WarningHandler warn)
    : options_(std::move(options)),
      make_runner_(std::move(make_runner)),
      make_context_(std::move(make_context)),
      warn_(std::move(warn)) {
    add_generation(config);
}

void ConfigReloader::add_generation(Config config) {
    auto state = std::make_shared<GenerationState>(GenerationState{std::move(config)});
    state->generation.tasks = build_task_table(state->config, options_);
    state->context.emplace(make_context_(state->config));
    // `state` owns this function, so capturing the shared pointer would create a cycle.
    state->generation.get_runner = [this, owner = state.get()](const Task& task) -> Runner& {
        const auto iterator = owner->runners.find(task.runner_kind);
        if (iterator != owner->runners.end()) return *iterator->second;
        return *owner->runners.emplace(task.runner_kind, make_runner_(task.runner_kind, *owner->context)).first->second;
    };
    generations_.push_back(std::move(state));
}

bool ConfigReloader::reload_if_changed() {
    try {
        std::optional<Config> new_config = reload_config(config());
        const bool has_store_changed =
            new_config && (new_config->dir != config().dir || new_config->database != config().database);
        if (new_config) add_generation(std::move(*new_config));
        if (has_store_changed)
            warn_("dir or database has changed in the configuration; restart this worker to use the new store");
        config_error_.clear();
        return new_config.has_value();
    } catch (const Error& error) {
        if (std::exchange(config_error_, error.what()) != error.what())
            warn_(config_error_ + "; continuing with the last valid configuration");
        return false;
    }
}

WaitStatus ConfigReloader::poll_runners(Time now) {
    WaitStatus status;
    for (const auto& state : generations_) {
        for (const auto& [runner_kind, runner] : state->runners) {
            if (is_shutting_down_ || state != generations_.back()) runner->begin_shutdown();
            status.merge(runner->poll_timers(now));
        }
    }
    // The scheduler and each active run hold a reference to their generation.
    generations_.remove_if([this](const auto& state) {
        return state != generations_.back() && state.use_count() == 1 && !state->has_processes();
    });
    return status;
}

bool ConfigReloader::confirm_answers() {
    bool is_confirming = false;
    for (const auto& state : generations_) {
        for (const auto& [runner_kind, runner] : state->runners) is_confirming |= runner->confirm_answers();
    }
    return is_confirming;
}

bool ConfigReloader::GenerationState::has_processes() const {
    return std::ranges::any_of(runners, [](const auto& item) { return item.second->has_processes(); });
}

bool ConfigReloader::has_processes() const {
    return std::ranges::any_of(generations_, &GenerationState::has_processes);
}

}  // namespace ctq::worker
