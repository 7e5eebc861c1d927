#pragma once

#include <memory>

#include "ctq/consumer.hpp"
#include "queue/consumer_backend.hpp"

// The consumer's state machine, which both stores share:
//
//              the backend opens the queue          no job is claimed or waiting
//     closed ------------------------------> active ----------------------------> idle
//        ^                                          <----------------------------  |
//        |                                           a job is claimed or arrives   |
//        +-------------------------------------------------------------------------+
//                                    the idle timeout expires
//
// A pause stops claims in every state. Waiting jobs do not keep a paused queue active, so it closes and other readers
// can reserve it.

namespace ctq {

/// Returns a consumer that schedules the steps of `backend`: refreshes, claims, flushes, syncs, closing when idle, and
/// the retry of any step that conflicts with another process.
std::unique_ptr<QueueConsumer> make_queue_consumer(std::unique_ptr<ConsumerBackend> backend);

}  // namespace ctq
