#include "worker/queue_set.hpp"

#include <algorithm>
#include <cassert>
#include <new>
#include <utility>

namespace ctq::worker {
namespace {

/// How long queues of one priority keep their order. A shorter interval would keep more queues open at once.
constexpr Duration round_robin_interval = 500ms;
constexpr Duration shortage_retry_delay = 200ms;
/// Up to this number of queues, polling all of them is cheaper than parking.
constexpr size_t parking_threshold = 8;

}  // namespace

void QueueSet::mark_queue_changed(const std::string& name, const SettingsGetter& get_settings) {
    const auto [iterator, is_new] = queues_.try_emplace(name);
    Queue& queue = iterator->second;
    unpark_queue(queue);
    if (queue.consumer) queue.consumer->mark_changed();
    if (!is_new) return;
    queue.name = name;
    queue.settings = get_settings(name);
    active_queues_.push_back(&queue);
    is_sorted_ = false;
}

void QueueSet::reconfigure_queues(const SettingsGetter& get_settings) {
    // The rank of a parked queue depends on its priority, so all queues are unparked before any settings change.
    for (auto& [name, queue] : queues_) unpark_queue(queue);
    for (Queue* queue : active_queues_) {
        queue->settings = get_settings(queue->name);
        if (queue->consumer) queue->consumer->set_filter_rules(queue->settings.rules);
    }
    is_sorted_ = false;
}

void QueueSet::remove_deleted_queues(const std::function<std::vector<std::string>()>& list_queues) {
    if (queues_.size() <= 2 * verified_queue_count_ + parking_threshold) return;
    std::vector<std::string> names = list_queues();
    std::ranges::sort(names);
    const auto is_deleted = [&](const Queue& queue) {
        return queue.run_count == 0 && !std::ranges::binary_search(names, queue.name);
    };
    for (auto& [name, queue] : queues_) {
        if (!is_deleted(queue)) continue;
        unpark_queue(queue);
        open_queues_.erase({queue.open_sequence, &queue});
    }
    std::erase_if(active_queues_, [&](const Queue* queue) { return is_deleted(*queue); });
    std::erase_if(queues_, [&](const auto& item) { return is_deleted(item.second); });
    verified_queue_count_ = queues_.size();
}

void QueueSet::park_queue(Queue& queue, const WaitStatus& status) {
    assert(queue.run_count == 0 && !queue.parked_status);
    queue.parked_status = status;
    timers_.emplace(status.get_earliest_deadline(), &queue);
    parked_job_count_ += status.remaining_count;
    for (const BatchKey& key : queue.rejected_keys.value()) parked_queues_[key].insert(get_rank(queue));
}

void QueueSet::unpark_queue(Queue& queue) {
    const auto rejected_keys = std::exchange(queue.rejected_keys, std::nullopt);
    const auto status = std::exchange(queue.parked_status, std::nullopt);
    if (!status || !rejected_keys) return;
    timers_.erase({status->get_earliest_deadline(), &queue});
    parked_job_count_ -= status->remaining_count;
    for (const BatchKey& key : *rejected_keys) {
        parked_queues_[key].erase(get_rank(queue));
        if (parked_queues_[key].empty()) parked_queues_.erase(key);
    }
    active_queues_.push_back(&queue);
    is_sorted_ = false;
}

void QueueSet::unpark_due_queues(Time now) {
    while (!timers_.empty() && timers_.begin()->first <= now) unpark_queue(*timers_.begin()->second);
}

const std::vector<QueueSet::Queue*>& QueueSet::get_queues_in_order(
    Time now, const std::function<bool(const Queue&, const BatchKey&)>& has_capacity) {
    unpark_due_queues(now);
    // Unparking modifies `parked_queues_`, so it happens after the iteration.
    std::vector<Queue*> queues_to_unpark;
    for (const auto& [key, ranks] : parked_queues_) {
        Queue* first_queue = std::get<Queue*>(*ranks.begin());
        if (has_capacity(*first_queue, key)) queues_to_unpark.push_back(first_queue);
    }
    for (Queue* queue : queues_to_unpark) unpark_queue(*queue);

    if (now >= round_ends_at_) {
        // The queues that were served move to the back. The sort below is stable, so that holds within each priority.
        round_ends_at_ = now + round_robin_interval;
        std::stable_partition(active_queues_.begin(), active_queues_.end(),
                              [](const Queue* queue) { return !queue->is_served_this_round; });
        for (Queue* queue : active_queues_) queue->is_served_this_round = false;
        is_sorted_ = false;
    }
    if (!std::exchange(is_sorted_, true))
        std::ranges::stable_sort(active_queues_, std::greater(),
                                 [](const Queue* queue) { return queue->settings.priority; });
    return active_queues_;
}

void QueueSet::run_guarded(Queue& queue, const std::function<void()>& operation) {
    const auto store_error = [&](const Error& error) {
        // An earlier error without `retry_at` has not been reported yet, and is probably the cause of this one.
        if (!queue.error || queue.retry_at) queue.error = error;
        queue.retry_at.reset();
        queue.needs_new_consumer = true;
    };
    try {
        operation();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::unavailable) throw;
        store_error(error);
    } catch (const std::bad_alloc&) {
        // This includes the allocations of a thread that reads ahead, whose exceptions are rethrown here.
        store_error(Error(ErrorKind::io, fmt::format("cannot serve queue {}: out of memory", queue.name), ENOMEM));
    }
}

Claim QueueSet::claim_jobs(Queue& queue, const FreeSlotCounter& get_claim_limit, Time now) {
    if (queue.error && now < queue.retry_at.value_or(infinite_future)) return {};
    if (queue.is_outside_window(now)) return {};
    if (queue.error && queue.consumer) queue.consumer->mark_changed();
    const bool was_open = queue.has_open_files();
    Claim claim;
    queue.error.reset();
    run_guarded(queue, [&] {
        if (!queue.consumer) {
            queue.consumer = make_consumer_(queue.name);
            queue.consumer->set_filter_rules(queue.settings.rules);
        }
        std::vector<BatchKey> rejected_keys;
        const auto get_limit_and_record_rejection = [&](const BatchKey& key) {
            const size_t claim_limit = get_claim_limit(key);
            if (claim_limit == 0 && queues_.size() > parking_threshold) rejected_keys.push_back(key);
            return claim_limit;
        };
        claim = queue.consumer->claim_jobs(std::ref(get_limit_and_record_rejection));
        queue.rejected_keys = claim.jobs.empty() ? std::optional(std::move(rejected_keys)) : std::nullopt;
    });
    if (!was_open && queue.has_open_files()) {
        open_queues_.erase({queue.open_sequence, &queue});
        queue.open_sequence = ++sequence_counter_;
        open_queues_.emplace(queue.open_sequence, &queue);
    }
    if (!claim.jobs.empty()) {
        queue.is_served_this_round = true;
        queue.last_served_sequence = ++sequence_counter_;
    }
    return claim;
}

bool QueueSet::close_oldest_idle_queue() {
    for (auto iterator = open_queues_.begin(); iterator != open_queues_.end(); ++iterator) {
        Queue& queue = *iterator->second;
        bool is_closed = false;
        if (queue.run_count == 0 && !queue.error && queue.consumer)
            run_guarded(queue, [&] { is_closed = queue.consumer->close(); });
        if (!is_closed) continue;
        open_queues_.erase(iterator);
        return true;
    }
    return false;
}

WaitStatus QueueSet::poll_queue(Queue& queue, Time now) {
    if (queue.run_count == 0 && std::exchange(queue.needs_new_consumer, false)) queue.consumer.reset();
    WaitStatus status{.next_claim_at = infinite_past};
    if (queue.consumer && !queue.error) run_guarded(queue, [&] { status = queue.consumer->poll_timers(); });
    if (!queue.error && queue.is_outside_window(now)) {
        // Closing the queue lets other readers reserve it until the window opens.
        if (queue.consumer && queue.run_count == 0) run_guarded(queue, [&] { queue.consumer->close(); });
        status = {.next_poll_at = status.next_poll_at,
                  .next_claim_at = now + 1s,
                  .blockers = {{.kind = Blocker::Kind::outside_window}}};
    }
    if (!queue.error) return status;

    const bool is_shortage = queue.error->is_resource_exhausted();
    const std::optional<Duration> retry_delay = is_shortage ? shortage_retry_delay : retry_delay_;
    if (!queue.retry_at) queue.retry_at = retry_delay ? now + *retry_delay : infinite_future;
    Blocker blocker{.kind = Blocker::Kind::queue_error, .error = queue.error};
    if (queue.error->is_busy()) blocker.kind = Blocker::Kind::queue_reserved;
    if (is_shortage) blocker = {.kind = Blocker::Kind::resource_shortage, .reason = queue.error->what()};
    return {.next_claim_at = *queue.retry_at, .blockers = {std::move(blocker)}};
}

WaitStatus QueueSet::poll_timers(Time now, bool has_free_slot) {
    unpark_due_queues(now);
    WaitStatus merged_status{.next_poll_at = timers_.empty() ? infinite_future : timers_.begin()->first,
                             .remaining_count = parked_job_count_};
    for (Queue* queue : active_queues_) {
        WaitStatus status = poll_queue(*queue, now);
        if (!queue->has_open_files()) open_queues_.erase({queue->open_sequence, queue});
        const bool is_idle = queue->rejected_keys && queue->run_count == 0 && status.blockers.empty();
        if (queues_.size() > parking_threshold && is_idle && status.get_earliest_deadline() > now) {
            park_queue(*queue, status);
        } else {
            // The end of a run may make other jobs ready, so only a new claim can show that the queue is idle.
            queue->rejected_keys.reset();
        }

        if (!has_free_slot) status.next_claim_at = infinite_future;
        // The queue changed during the latest claim, so an empty claim does not mean that it is drained.
        if (status.next_claim_at == infinite_past && status.remaining_count > 0)
            status.blockers.push_back({.kind = Blocker::Kind::claim_outdated, .is_transient = true});
        for (Blocker& blocker : status.blockers) blocker.queue = queue->name;
        merged_status.merge(status);
    }
    std::erase_if(active_queues_, [](const Queue* queue) { return queue->parked_status.has_value(); });
    return merged_status;
}

bool QueueSet::close_all_queues() {
    for (auto& [name, queue] : queues_) unpark_queue(queue);
    bool are_all_closed = true;
    for (Queue* queue : active_queues_) {
        assert(queue->run_count == 0);
        if (queue->consumer && !queue->error) run_guarded(*queue, [&] { are_all_closed &= queue->consumer->close(); });
    }
    return are_all_closed;
}

}  // namespace ctq::worker
