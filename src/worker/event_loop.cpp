#include "worker/event_loop.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "coordination/lock_holder.hpp"
#include "history/retention.hpp"
#include "os/identity.hpp"
#include "worker/control_channel.hpp"
#include "worker/exit_policy.hpp"
#include "worker/retraction_recorder.hpp"
#include "worker/scheduler.hpp"

namespace ctq::worker {
namespace {

/// With `--watch`, the delay before a queue is retried after an error.
constexpr Duration queue_retry_delay = 1s;
/// How long an exiting worker waits for other processes that keep it from closing a queue.
constexpr Duration queue_close_timeout = 60s;
constexpr Duration config_reload_interval = 1s;
/// Jobs that need no process, such as those with an unknown task, would otherwise starve signals and output.
constexpr int max_claims_per_iteration = 64;

LockHolder make_worker_holder() {
    LockHolder holder = make_process_holder(HolderKind::worker, epoch);
    holder.owner = os::identify_current_process();
    return holder;
}

/// Each iteration dispatches completions and new work, polls every component for its `WaitStatus`, and then either
/// exits or waits until the earliest deadline.
class EventLoop {
public:
    EventLoop(Store& store, LoopOptions& options, const os::SignalReader& signals, LoopObserver& observer)
        : store_(store),
          options_(options),
          observer_(observer),
          supervisor_(options.slot_count, options.config.timings, signals,
                      [&store] { return store.get_lease_remaining(); }),
          queue_watcher_(store.watch_queues(options.queues)),
          reloader_(
              options.config, options.task_options, options.make_runner,
              [this](const Config& config) { return make_runner_context(config); }, warn_),
          queues_([this](const std::string& queue) { return make_consumer(queue); },
                  options.is_watching ? std::optional(queue_retry_delay) : std::nullopt),
          scheduler_({.queues = queues_,
                      .slots = slots_,
                      .shared_state = store.get_shared_state(),
                      .completions = completions_,
                      .clock = store,
                      .on_event = std::bind_front(&LoopObserver::on_event, &observer),
                      .warn = warn_,
                      .is_lease_valid = [&store] { return store.get_lease_remaining().value_or(1ms) > 0ms; }},
                     ConcurrencyLimiter(options.slot_count, os::count_free_descriptors(), warn_),
                     static_cast<uint32_t>(os::generate_random_number())) {
        scheduler_.set_generation(reloader_.get_current_generation());
    }

    LoopSummary run() {
        refresh_config();
        mark_all_queues_changed();
        run_until_finished();
        summarize_blockers();
        abandon_output();
        if (state_ != State::store_lost) run_guarded([&] { close_queues(); });
        if (state_ != State::store_lost) run_guarded([&] { stop_persistent_processes(); });
        record_final_retractions();
        // With `--watch`, the caller reconnects if this throws for a lost store, which it must not do after a signal.
        const bool would_reconnect = state_ == State::store_lost && options_.is_watching;
        if (fatal_error_ && !(would_reconnect && options_.is_signalled)) throw Error(*fatal_error_);
        return summary_;
    }

private:
    /// The state only advances, in this order.
    enum class State : uint8_t {
        running,
        /// No run starts. Active runs finish and are recorded.
        stopping,
        /// Nothing can be recorded. The commands are terminated, because other workers will claim their jobs.
        store_lost,
    };
    /// The result of an iteration.
    struct NextWait {
        Duration timeout{};
        /// True if a job may start soon, so that the worker must not exit as drained.
        bool expects_work = false;
    };

    void run_until_finished() {
        for (bool has_rescanned = false;;) {
            // These values apply if the iteration throws.
            NextWait next_wait{20ms, !has_lock_wait_timed_out()};
            if (state_ != State::store_lost) run_guarded([&] { next_wait = run_iteration(); });
            const bool is_idle = scheduler_.running_count() == 0;
            if (state_ == State::store_lost ? !supervisor_.has_commands() : state_ == State::stopping && is_idle)
                return;
            if (!is_idle) last_busy_at_ = options_.get_steady_time();

            const bool is_drained =
                state_ == State::running && !options_.is_watching && is_idle && !next_wait.expects_work;
            if (is_drained && has_rescanned) {
                if (!reloader_.confirm_answers()) return;
                wait_for_events(next_wait.timeout);
                continue;
            }
            // The last command may have enqueued an entry whose notification has not arrived yet, so one more
            // iteration reads every queue before the worker exits.
            has_rescanned = is_drained;
            if (is_drained) {
                run_guarded([&] { mark_all_queues_changed(); });
            } else {
                wait_for_events(next_wait.timeout);
            }
        }
    }

    NextWait run_iteration() {
        if (options_.get_steady_time() >= options_.stop_at) begin_shutdown();
        bool has_more_work = dispatch_work();
        const Time now = store_.now();
        status_ = poll_components(now);
        handle_blockers();
        has_more_work |= record_retractions();
        const Duration progress_delay = observer_.on_progress(status_.remaining_count, scheduler_);
        if (has_more_work) return {0ms, true};
        return {std::min({QueueWatcher::max_poll_interval, progress_delay, status_.get_earliest_deadline() - now}),
                should_keep_waiting(status_, has_lock_wait_timed_out())};
    }

    /// Records the completed runs and fills the free slots. Returns true if it stopped at the limit on claims.
    bool dispatch_work() {
        for (int claim_count = 0; claim_count < max_claims_per_iteration; ++claim_count) {
            while (std::optional<Completion> completion = completions_.pop()) {
                if (auto next_work = scheduler_.finish_run(std::move(*completion))) start_work(std::move(*next_work));
            }
            scheduler_.record_started_runs();
            scheduler_.send_next_requests();
            std::optional<Work> work = scheduler_.find_work();
            if (!work) return false;
            start_work(std::move(*work));
        }
        return true;
    }

    void start_work(Work work) {
        if (!scheduler_.is_task_known(work)) {
            // The task may have been added to the file since the last reload. If it has, the jobs are claimed again
            // under its limits. If the file is invalid, they stay queued. Otherwise the scheduler fails them.
            QueueSet::run_guarded(*work.queue, [&] { refresh_config(); });
            if (scheduler_.is_task_known(work) || !reloader_.is_file_valid()) return scheduler_.requeue_work(work);
        }
        scheduler_.start_work(std::move(work));
    }

    /// Returns true if entries were enqueued again.
    bool record_retractions() {
        if (!completions_.has_completions()) retraction_recorder_.add_retractions(completions_.take_retractions());
        const StringList changed_queues = retraction_recorder_.record_pending(reloader_.config().effects);
        for (const std::string& queue : changed_queues) queues_.mark_queue_changed(queue, get_settings_);
        return !changed_queues.empty();
    }

    void record_final_retractions() {
        retraction_recorder_.add_retractions(completions_.take_retractions());
        if (state_ != State::store_lost)
            run_guarded([&] { retraction_recorder_.record_remaining(reloader_.config().effects); });
        retraction_recorder_.warn_of_unrecorded();
    }

    WaitStatus poll_components(Time now) {
        // The order matters. The slot blockers depend on the semaphore's poll, and the runners act on the waiting jobs
        // that the scheduler reports to them.
        const Duration slot_poll_delay = slots_.poll_full_pools();
        WaitStatus status = scheduler_.poll_timers(now);
        status.merge(reloader_.poll_runners(now));
        status.merge(control_channel_.poll_timers(now));
        status.merge(queues_.poll_timers(now, scheduler_.has_free_slot()));
        status.schedule_poll(now + slot_poll_delay);
        if (slot_poll_delay == 0ms)
            status.blockers.push_back({.kind = Blocker::Kind::claim_outdated, .is_transient = true});
        return status;
    }

    /// Acts on the blockers in `status_` that cannot wait until the loop exits.
    void handle_blockers() {
        // A stopping worker requests no capacity, so runners no longer report why they have none.
        std::string unavailable_reason = find_unavailable_reason(status_, options_.is_watching);
        if (state_ == State::running || !unavailable_reason.empty())
            summary_.unavailable_reason = std::move(unavailable_reason);
        report_queue_errors(status_);
        for (const Blocker& blocker : status_.blockers) {
            if (blocker.kind != Blocker::Kind::runner_failed) continue;
            if (!fatal_error_) fatal_error_ = blocker.error;
            begin_shutdown();
        }
    }

    /// Warns once of each queue that has an error, until that error ends. With `--watch` there is no final summary, so
    /// it also warns of another reader's ticket.
    void report_queue_errors(const WaitStatus& status) {
        std::set<std::string> reported_queues;
        for (const Blocker& blocker : status.blockers) {
            const bool is_error = blocker.kind == Blocker::Kind::queue_error;
            const bool is_reserved = blocker.kind == Blocker::Kind::queue_reserved;
            if (!is_error && !(is_reserved && options_.is_watching && state_ == State::running)) continue;
            const Error& error = blocker.error.value();
            if (!reported_queues_.contains(blocker.queue)) warn_(error.what());
            reported_queues.insert(blocker.queue);
            if (!options_.is_watching && !summary_.first_error_kind) summary_.first_error_kind = error.kind();
        }
        reported_queues_ = std::move(reported_queues);
    }

    void summarize_blockers() {
        summary_.pause_reasons = format_pause_reasons(status_);
        if (options_.is_watching) return;
        if (state_ == State::running) summary_.blocked_reasons = format_blocked_reasons(status_);
        if (!summary_.first_error_kind && status_.has_blocker(Blocker::Kind::invalid_config))
            summary_.first_error_kind = ErrorKind::config;
    }

    bool has_lock_wait_timed_out() const {
        return options_.get_steady_time() >= last_busy_at_ + options_.config.timings.lock_wait_timeout;
    }

    /// Waits up to `timeout` for a child process, a signal or a change of a queue. Runners append their completions
    /// during this call.
    void wait_for_events(Duration timeout) {
        if (state_ == State::running) {
            const os::SteadyClock::time_point now = options_.get_steady_time();
            // The cap of 24 hours keeps the rounding from overflowing if `stop_at` is the maximum.
            timeout = std::min(timeout, std::chrono::ceil<Duration>(std::min(options_.stop_at, now + 24h) - now));
        }
        bool has_queue_changes = false;
        run_guarded([&] {
            has_queue_changes = supervisor_.wait_for_events(
                state_ == State::running ? queue_watcher_->descriptor() : -1,
                {options_.output->get_poll_descriptor(), options_.messages->get_poll_descriptor()}, timeout);
        });
        options_.output->write_some();
        options_.messages->write_some();
        handle_stop_signals();
        const bool is_reload_due = options_.get_steady_time() >= next_reload_at_;
        if (state_ != State::running || !(has_queue_changes || is_reload_due)) return;
        run_guarded([&] {
            if (is_reload_due) refresh_config();
            for (const std::string& queue : queue_watcher_->poll_changed_queues())
                queues_.mark_queue_changed(queue, get_settings_);
            if (options_.queues.empty()) queues_.remove_deleted_queues([this] { return store_.list_queues(); });
        });
    }

    /// The first signal stops new runs. At the second, the supervisor terminates the commands.
    void handle_stop_signals() {
        const auto [signal_count, last_signal] = supervisor_.get_stop_requests();
        if (signal_count > 1) abandon_output();
        if (signal_count == 0 || std::exchange(options_.is_signalled, true)) return;
        begin_shutdown();
        if (last_signal == SIGINT && scheduler_.running_count() > 0)
            warn_("waiting for the running commands to finish; interrupt again to terminate them");
    }

    void refresh_config() {
        next_reload_at_ = options_.get_steady_time() + config_reload_interval;
        if (reloader_.reload_if_changed()) {
            options_.config = reloader_.config();
            next_prune_at_ = os::SteadyClock::time_point::min();
            scheduler_.set_generation(reloader_.get_current_generation());
            queues_.reconfigure_queues(get_settings_);
        }
        scheduler_.set_config_valid(reloader_.is_file_valid());
        // An invalid file may be raising `keep_history`, so nothing is deleted under the previous value.
        if (reloader_.is_file_valid() && options_.get_steady_time() >= next_prune_at_) prune_histories();
    }

    void prune_histories() {
        next_prune_at_ = options_.get_steady_time() + 1h;
        for (const auto& [queue, settings] : reloader_.config().queues) {
            const bool is_served = options_.queues.empty() || std::ranges::contains(options_.queues, queue);
            if (!is_served || !settings.history_retention) continue;
            history::prune_or_warn(store_, queue, *settings.history_retention, warn_);
            next_prune_at_ = std::min(next_prune_at_, options_.get_steady_time() + *settings.history_retention);
        }
    }

    void mark_all_queues_changed() {
        for (const std::string& queue : options_.queues.empty() ? store_.list_queues() : options_.queues)
            queues_.mark_queue_changed(queue, get_settings_);
    }

    QueueSet::Settings get_queue_settings(const std::string& queue) const {
        const Config& config = reloader_.config();
        return {config.get_queue_config(queue).priority, config.get_filter_rules(queue),
                config.get_queue_config(queue).window};
    }

    std::unique_ptr<QueueConsumer> make_consumer(const std::string& queue) {
        auto consumer = store_.make_consumer(queue, worker_holder_);
        // A consumer that replaces a failed one must not skip the back-offs that began in this process.
        if (options_.skip_backoffs && queues_with_skipped_backoffs_.insert(queue).second) consumer->skip_backoffs();
        return consumer;
    }

    RunnerContext make_runner_context(const Config& config) {
        return {supervisor_,
                config,
                store_,
                slots_,
                *options_.output,
                options_.get_directory,
                options_.environment,
                [this](std::string_view bytes) { observer_.on_output(bytes); },
                warn_};
    }

    void begin_shutdown() {
        state_ = std::max(state_, State::stopping);
        scheduler_.stop_starting_runs();
        reloader_.begin_shutdown();
    }

    void abandon_output() {
        options_.output->fail_pending_output(
            Error(ErrorKind::io, "standard output was not read before the worker stopped"));
    }

    /// Retries until all queues are closed, the timeout expires, or the first stop signal arrives. The next worker
    /// recovers a queue that stays open from its journal.
    void close_queues() {
        begin_shutdown();
        const bool was_signalled = options_.is_signalled;
        const os::SteadyClock::time_point deadline =
            options_.get_steady_time() + (was_signalled ? 500ms : queue_close_timeout);
        while (true) {
            const bool are_all_closed = queues_.close_all_queues();
            const WaitStatus status = queues_.poll_timers(store_.now(), false);
            report_queue_errors(status);
            if (are_all_closed || options_.get_steady_time() >= deadline) return;
            if (has_lock_wait_timed_out() && !status.has_transient_blocker()) return;
            wait_for_events(20ms);
            if (options_.is_signalled != was_signalled) return;
        }
    }

    /// Closes the standard input of each persistent process, and waits until it exits or is killed after its grace
    /// period.
    void stop_persistent_processes() {
        begin_shutdown();
        while (reloader_.has_processes()) {
            const Time now = store_.now();
            const Duration poll_delay = reloader_.poll_runners(now).next_poll_at - now;
            if (reloader_.has_processes()) wait_for_events(std::min<Duration>(poll_delay, 1s));
        }
    }

    /// Calls `operation` and handles an error that is not specific to one queue: it is kept for `run` to throw, and the
    /// loop shuts down. A resource shortage is ignored, as a later iteration retries.
    template <class Operation>
    void run_guarded(Operation operation) {
        try {
            operation();
        } catch (const Error& error) {
            if (error.is_resource_exhausted()) return;
            if (!fatal_error_ && supervisor_.has_commands())
                warn_(fmt::format("{}; no more commands will be started", error.what()));
            if (!fatal_error_) fatal_error_ = error;
            if (error.kind() == ErrorKind::unavailable && std::exchange(state_, State::store_lost) != State::store_lost)
                supervisor_.stop_commands();
            begin_shutdown();
        }
    }

    Store& store_;
    LoopOptions& options_;
    LoopObserver& observer_;
    WarningHandler warn_ = [this](const std::string& message) { observer_.on_warning(message); };
    QueueSet::SettingsGetter get_settings_ = [this](const std::string& queue) { return get_queue_settings(queue); };
    LockHolder worker_holder_ = make_worker_holder();

    // Each of these refers only to earlier ones, except that runners and child processes refer to the scheduler's runs.
    CompletionQueue completions_{store_};
    ProcessSupervisor supervisor_;
    SlotSemaphore slots_{store_, worker_holder_};
    std::unique_ptr<QueueWatcher> queue_watcher_;
    ConfigReloader reloader_;
    QueueSet queues_;
    Scheduler scheduler_;
    RetractionRecorder retraction_recorder_{store_, queues_, std::bind_front(&LoopObserver::on_event, &observer_),
                                            warn_};
    ControlChannel control_channel_{store_, scheduler_, worker_holder_, warn_};

    State state_ = State::running;
    /// The merged status of all components in the latest iteration.
    WaitStatus status_;
    os::SteadyClock::time_point last_busy_at_ = options_.get_steady_time();
    os::SteadyClock::time_point next_reload_at_ = os::SteadyClock::time_point::min();
    os::SteadyClock::time_point next_prune_at_ = os::SteadyClock::time_point::min();
    std::set<std::string> queues_with_skipped_backoffs_;
    /// The queues whose current error or reservation has been reported.
    std::set<std::string> reported_queues_;
    std::optional<Error> fatal_error_;
    LoopSummary summary_;
};

}  // namespace

bool wait_for_stop_signal(const os::SignalReader& signals, Duration timeout) {
    os::wait_readable({signals.descriptor()}, timeout);
    while (const auto signal_info = signals.read_signal()) {
        if (signal_info->number == SIGTSTP) os::suspend_process();
        if (signal_info->number != SIGCHLD && signal_info->number != SIGTSTP) return true;
    }
    return false;
}

LoopSummary run_event_loop(Store& store, LoopOptions& options, const os::SignalReader& signals,
                           LoopObserver& observer) {
    os::raise_open_file_limit();
    return EventLoop(store, options, signals, observer).run();
}

}  // namespace ctq::worker
