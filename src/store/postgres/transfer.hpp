#pragma once

#include <memory>

#include "store/postgres/database.hpp"

namespace ctq::postgres {

/// Implements `QueueTransfer::export_queue`, in one read-only transaction.
void export_queue(Database& database, const std::string& queue_name, QueueSink& sink);

/// Stages queues under temporary names, in one transaction. Other calls on `database` join that transaction.
std::unique_ptr<ImportTransaction> begin_import(Database& database);

/// Appends the entries of a forward to the queue of `lock`, together with their `progress`.
void insert_entries_with_progress(Database& database, const QueueLock& lock, const EnqueuePayload& payload,
                                  std::span<const EntryProgress> progress);

}  // namespace ctq::postgres
