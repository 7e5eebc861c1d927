#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "queue/item_progress.hpp"
#include "worker/runners/dspace/launch.hpp"

namespace ctq::worker {

/// The task with which a container is listed. It changes nothing, and DSpace prints a status for each item.
inline constexpr const char* listing_task = "noop";

/// Makes the item the unit of retry for an entry whose object is a container. Each launch of DSpace is one step:
///
///     run on the container -> listing, unless that run was complete -> batches of the unfinished items
///
/// An instance handles one step, and its `apply_` method returns the job's result, with the progress for the next. An
/// attempt of the entry is one pass over its unfinished items. An item that fails goes to the failed list by itself.
class ItemIteration {
public:
    struct Limits {
        /// True if an item's error is final.
        bool is_last_attempt = false;
        size_t max_batch_size = 1;
        size_t max_output_bytes = OutputSample::default_max_bytes;
    };

    /// `progress` is empty for the run on the container.
    ItemIteration(ItemProgress progress, const Limits& limits);

    bool needs_listing() const { return progress_.interruption.has_value(); }
    const std::string& get_container_handle() const { return progress_.container_handle; }
    /// Returns the handles for the next launch. Requires `!needs_listing()`.
    StringList select_batch() const;
    /// True if the next launch has only an item on which DSpace has already crashed.
    bool is_next_item_suspect() const;

    /// `container` has at least its own status.
    JobResult apply_container_run(const DspaceLaunch& launch, const DspaceObject& container);
    JobResult apply_listing(const DspaceLaunch& launch);
    JobResult apply_batch(const DspaceLaunch& launch);

private:
    using Item = ItemProgress::Item;

    size_t get_default_batch_size() const;
    Item& find_or_add_item(const std::string& handle);
    /// Records the outcome of an item, and finishes the item or defers it to the next attempt.
    void record_item(const std::string& handle, Outcome outcome, std::string reason, std::string output,
                     bool is_final = false);
    /// Records the statuses of `object` after its own. Of those that DSpace rolled back, it records only failures.
    void record_contained_items(const DspaceLaunch& launch, const DspaceObject& object);
    void apply_batch_object(const DspaceLaunch& launch, const DspaceObject& object);
    /// Returns the result for an entry whose unfinished items are all known.
    JobResult make_step_result();
    JobResult make_final_result();
    /// Returns the result that discards the progress, so that any further attempt runs on the whole container.
    JobResult make_interrupted_result(ItemProgress::Interruption interruption);
    JobResult store_progress();
    std::string describe_failed_items() const;

    ItemProgress progress_;
    Limits limits_;
    std::unordered_map<std::string, size_t> item_indexes_;
    JobResult result_;
    /// The output for the items of this step that failed or ended in an error, and for the others.
    OutputSample failure_output_;
    OutputSample success_output_;
};

}  // namespace ctq::worker
