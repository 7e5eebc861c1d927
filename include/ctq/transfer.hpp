#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ctq/queue_inspector.hpp"

namespace ctq {

/// The parts of a queue that precede its segments, entries and lists in a transfer.
struct QueueHeader {
    std::string name;
    std::optional<Time> paused_until;
    /// Its `unsealed` is not used.
    HistoryIndex history;
    /// As `HistoryStorage::prune_segments` takes it.
    std::string pruned_entry_filter;
};

/// Receives the content of whole queues: from a store for an export, or from an export for a store.
class QueueSink {
public:
    virtual ~QueueSink() = default;

    virtual void begin_queue(const QueueHeader& header) = 0;
    /// Segments arrive in ascending order. One that is missing in the source is left out.
    virtual void add_segment(uint64_t number, const Segment& segment) = 0;
    /// Entries arrive in queue order, with `job_state`, `enqueued_at`, `is_running`, `is_attached`, `is_cancelled` and
    /// `is_delayed`. For a delayed entry, `enqueued_at` is the due time, and the other fields are not used.
    virtual void add_entries(std::span<const ScannedEntry> entries) = 0;
    /// `bytes` may end within a line.
    virtual void append_to_list(SideList list, std::string_view bytes) = 0;
    virtual void end_queue() = 0;
};

/// Stages queues where no other process sees them. The destructor, or a crash, discards those that are not published.
class ImportTransaction : public QueueSink {
public:
    /// Gives a staged queue its name, under which no queue may exist. It takes effect at `commit` at the latest.
    virtual void publish_queue(const std::string& queue) = 0;
    virtual void commit() = 0;
};

/// For backups, and for moves between stores.
class QueueTransfer {
public:
    virtual ~QueueTransfer() = default;

    /// Passes a consistent snapshot of an existing queue to `sink`. It needs only read permission, and blocks no other
    /// process.
    virtual void export_queue(const std::string& queue, QueueSink& sink) = 0;
    virtual std::unique_ptr<ImportTransaction> begin_import() = 0;
};

}  // namespace ctq
