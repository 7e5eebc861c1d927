#pragma once

#include <map>
#include <queue>
#include <vector>

#include "ctq/consumer.hpp"

namespace ctq {

template <class Value>
using MinHeap = std::priority_queue<Value, std::vector<Value>, std::greater<>>;

/// The indexes of the `JobIndex` items that are ready, grouped by batch key. If the key of the earliest item has a free
/// slot, `take_items` does not examine the other keys.
class ReadyItems {
public:
    void add_item(const BatchKey& key, uint32_t item_index);
    /// Adds an item under the key of the last `add_item`. Returns false, and adds nothing, if `take_items` has emptied
    /// any key since then.
    bool add_to_last_key(uint32_t item_index);

    /// Returns the lowest index, or `UINT32_MAX` if no item is ready.
    uint32_t get_first_index() const {
        return queues_by_first_item_.empty() ? UINT32_MAX : queues_by_first_item_.begin()->first;
    }
    /// Finds the first key, in order of lowest index, that has free slots. Removes and returns up to that many of its
    /// lowest indexes below `index_limit`.
    std::vector<uint32_t> take_items(const FreeSlotCounter& count_free_slots, uint32_t index_limit);
    /// Returns the keys that have an index below `index_limit`.
    std::vector<BatchKey> get_keys(uint32_t index_limit) const;

private:
    /// A min-priority queue of item indexes. Most are pushed in ascending order, and those bypass the heap.
    class ReadyQueue {
    public:
        bool empty() const { return sorted_items_.empty() && out_of_order_items_.empty(); }
        uint32_t get_first_index() const {
            return is_first_in_heap() ? out_of_order_items_.top() : sorted_items_[head_offset_];
        }
        void push(uint32_t item_index);
        uint32_t pop();

    private:
        bool is_first_in_heap() const {
            return sorted_items_.empty() ||
                   (!out_of_order_items_.empty() && out_of_order_items_.top() < sorted_items_[head_offset_]);
        }

        std::vector<uint32_t> sorted_items_;
        size_t head_offset_ = 0;
        MinHeap<uint32_t> out_of_order_items_;
    };
    using ReadyQueues = std::map<BatchKey, ReadyQueue>;

    /// Contains no empty queue.
    ReadyQueues queues_by_key_;
    std::map<uint32_t, ReadyQueues::iterator> queues_by_first_item_;
    ReadyQueues::iterator last_queue_ = queues_by_key_.end();
};

}  // namespace ctq
