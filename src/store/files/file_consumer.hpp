#pragma once

#include <memory>
#include <string>

#include "ctq/store.hpp"
#include "store/files/barrier_log.hpp"

// The file store's claim protocol. The backend holds the queue's reader lock while it has work, keeps the entries in a
// `JobIndex`, and appends each change of their state to the journal. Writes are ordered for crash recovery:
//
// 1. The barrier on the objects is acquired, then the attempt is journaled, and only then is the claim returned.
// 2. Duplicates get their tombstones after the command of their original has started.
// 3. A failed entry is durable on the failed list before it gets its tombstone.
// 4. Within 500 ms the queue files are synced, and then the journal, which refers to their lines.
//
// After a kill, the jobs that were running run again; after a power cut, so do those that had just finished. The
// backend takes the queue mutex only to load new lines and to compact, and the failed list's mutex only to append to
// that list. It never blocks on either.

namespace ctq::files {

struct ConsumerOptions {
    std::string directory;
    std::string queue_name;
    LockHolder worker;
    const StoreOptions& store_options;
    BarrierLog& barrier_log;
};

std::unique_ptr<QueueConsumer> make_consumer(ConsumerOptions options);

}  // namespace ctq::files
