#pragma once

#include <vector>

#include "ctq/store.hpp"
#include "worker/completion_queue.hpp"
#include "worker/queue_set.hpp"
#include "worker/result_processor.hpp"

namespace ctq::worker {

/// Stores retractions. Each retracted success gets an error event, which puts its entry on the failed list, and the
/// entries are enqueued again. As with `ctq retry`, an entry that could undo newer work is left on that list.
class RetractionRecorder {
public:
    RetractionRecorder(Store& store, QueueSet& queues, EventHandler on_event, WarningHandler warn)
        : store_(store), queues_(queues), on_event_(std::move(on_event)), warn_(std::move(warn)) {}

    /// The outcomes that `retractions` refer to must have been passed to their consumers.
    void add_retractions(std::vector<Retraction> retractions);
    /// Stores the pending retractions, and returns the queues that have changed. After an error, it retries a second
    /// later. It throws only if the store is unavailable.
    StringList record_pending(const TaskEffects& effects);
    /// Makes a last attempt to store the pending retractions, once the queues are closed. Throws if that fails.
    void record_remaining(const TaskEffects& effects);
    /// Warns of each success whose retraction could not be stored.
    void warn_of_unrecorded() const;

private:
    void record_retraction(const Retraction& retraction, const TaskEffects& effects);

    Store& store_;
    QueueSet& queues_;
    EventHandler on_event_;
    WarningHandler warn_;
    std::vector<Retraction> pending_;
    Time retry_at_ = infinite_past;
};

}  // namespace ctq::worker
