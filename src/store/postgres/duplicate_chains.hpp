#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "entry/duplicate_filter.hpp"
#include "queue/finished_duplicates.hpp"
#include "queue/line_prefix_pool.hpp"
#include "store/postgres/entry_scanner.hpp"

namespace ctq::postgres {

/// Finds the duplicates of a claimed job anywhere in its queue, also beyond the `QueueHeadCache`.
///
/// A *chain* links, in id order, the entries that would be duplicates of each other if none had started. It therefore
/// does not depend on what other workers do. The first claim of an entry attaches the rest of its chain, and the
/// attached entries are deleted with it. A checkpoint invalidates this object.
///
/// Only the chains that begin in a window at the head of the queue are stored, so the memory does not grow with the
/// number of unique entries. The whole queue is still read for their duplicates.
class DuplicateChains {
public:
    /// The window includes the entry `required_id`.
    DuplicateChains(Connection& connection, const Journal& journal, const TaskEffects& effects, int64_t required_id)
        : journal_(journal), scanner_(connection, journal), filter_({effects}), required_id_(required_id) {}

    /// Returns false if `entry_id` is beyond the window, so that its duplicates need a new object.
    bool is_in_window(int64_t entry_id) const { return entry_id <= window_end_id_; }

    /// Reads the entries up to `last_entry_id`. Returns false if it has stopped early, to let the worker do other work.
    bool read_entries(int64_t last_entry_id);
    /// Returns the ids of the entries that a claim of `jobs` must attach.
    std::vector<uint64_t> find_unattached_duplicates(std::span<const Job> jobs);
    /// Returns the duplicates that leave the queue with the acknowledged `jobs`.
    FinishedDuplicates collect_duplicates(std::span<const Job> jobs) const;

private:
    static constexpr uint32_t no_index = UINT32_MAX;

    struct Node {
        int64_t entry_id = 0;
        uint32_t chain_index = 0;
        uint32_t next_index = no_index;
        /// Unset for the first node of a chain.
        Arena::Ref line_prefix = 0;
    };
    struct Chain {
        uint32_t last_index = 0;
        /// No node up to this one needs to be attached. It keeps the claims of a long chain's entries linear.
        uint32_t last_attached_index = 0;
    };

    void add_node(const ScannedEntry& scanned, DuplicateFilter::Decision decision);
    /// Returns `no_index` if the job's entry has not been read.
    uint32_t find_node(const Job& job) const;
    /// True if `node_index` is a node whose entry is attached or deleted.
    bool is_attached_or_deleted(uint32_t node_index) const;

    const Journal& journal_;
    EntryScanner scanner_;
    DuplicateFilter filter_;
    int64_t required_id_;
    /// The number of chains that may still begin after `required_id_`.
    size_t lookahead_count_ = 500'000;
    /// The id of the window's last entry, once the window is full.
    int64_t window_end_id_ = INT64_MAX;
    /// In id order.
    std::vector<Node> nodes_;
    /// Indexed by `DuplicateFilter::Decision::delivery_index`.
    std::vector<Chain> chains_;
    LinePrefixPool line_prefixes_;
};

}  // namespace ctq::postgres
