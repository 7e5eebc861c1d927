#pragma once

#include <deque>
#include <functional>
#include <string>

#include "ctq/consumer.hpp"
#include "ctq/store.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::history {

struct FailedListLoadOptions {
    /// Receives each record that cannot be parsed, with its line feed.
    Sink on_corrupt_record = ignore;
    /// If set, only the events of the objects for which it returns true are applied.
    std::function<bool(std::string_view object)> matches_object;
    /// If false, the list uses less memory, and can be counted but not visited.
    bool keep_records = true;
};

/// A queue's unresolved failures: the latest failure of each request that has not succeeded since.
///
/// The stored list is a log of failures and of the later events that affect them. This class replays that log.
class FailedList {
public:
    struct Item {
        std::string tasks;
        /// The stored record, or "" without `keep_records`.
        std::string record;
        /// The tasks of a later destructive request for the same object, if there was one.
        std::string superseded_by;
        bool is_resolved = false;
        /// The 1-based index of the previous item for the same object, or 0.
        uint32_t previous = 0;
    };
    /// Returns true if `item` stays on the list.
    using FailureVisitor = std::function<bool(const Event& failure, const Item& item)>;

    /// Without `keep_records` it can count, but not `visit_failures`.
    FailedList(TaskEffects effects, bool keep_records) : effects_(std::move(effects)), keeps_records_(keep_records) {}

    void apply_event(const Event& event, std::string_view record);

    uint64_t size() const { return size_; }
    /// False if the list has never had an event for `object`.
    bool has_object(std::string_view object) const { return objects_.contains(object); }
    /// True if `event` would resolve or supersede an item.
    bool affects_list(const Event& event) const;
    /// Visits the unresolved items, oldest first, and writes the records of those that stay to `keep`.
    void visit_failures(const FailureVisitor& visit_failure, const Sink& keep) const;
    /// Calls `visit_failure` for each unresolved failure, oldest first.
    void for_each_failure(const std::function<void(const Event& failure, const Item& item)>& visit_failure) const;

private:
    // The list cannot be moved, so `load_failed_list` constructs it in place.
    friend FailedList load_failed_list(const Source&, const TaskEffects&, const FailedListLoadOptions&);
    FailedList(const Source& source, const TaskEffects& effects, const FailedListLoadOptions& options);

    static bool resolves_failure(const Event& event, const Item& item);
    bool supersedes_failure(const Event& event, const Item& item) const;

    TaskEffects effects_;
    bool keeps_records_;
    std::deque<Item> items_;
    /// The 1-based index of each object's last item.
    StringHashMap objects_;
    uint64_t size_ = 0;
};

/// Replays the stored failed list in `source`.
FailedList load_failed_list(const Source& source, const TaskEffects& effects,
                            const FailedListLoadOptions& options = {});

/// Visits the unresolved failures of `queue`, oldest first, and reports corrupt records to `warn`.
void for_each_open_failure(QueueInspector& store, const std::string& queue, const TaskEffects& effects,
                           const WarningHandler& warn, const std::function<void(const Event&)>& visit_failure);

/// Selects the records that a store must append to a queue's failed list. It reads the list incrementally.
class FailedListWriter {
public:
    /// Returns the stored list from `offset` on.
    using ReadFrom = std::function<Source(uint64_t offset)>;

    /// Returns the records to append for `events`. If `may_have_changed` is false, the stored list is not read again.
    std::string select_records(const EncodedEvents& events, const TaskEffects& effects, const ReadFrom& read,
                               bool may_have_changed = true);
    /// True if most records of the stored list were obsolete when it was last read.
    bool needs_compaction() const { return list_ && record_count_ > 2 * list_->size() + 1000; }
    /// True if the list had no unresolved failure at the last `select_records`.
    bool is_empty() const { return list_ && list_->size() == 0; }
    /// Makes the next `select_records` read the whole list.
    void discard_cache() { list_.reset(); }
    /// Returns a rewriter that drops obsolete records, and keeps every unresolved failure.
    static ListRewriter make_compactor(const TaskEffects& effects);

private:
    void read_new_records(const TaskEffects& effects, const ReadFrom& read);

    TaskEffects effects_;
    std::optional<FailedList> list_;
    uint64_t record_count_ = 0;
    /// The offset of `last_record_` in the stored list. If that record is still there, the list was not rewritten.
    uint64_t last_offset_ = 0;
    std::string last_record_;
};

}  // namespace ctq::history
