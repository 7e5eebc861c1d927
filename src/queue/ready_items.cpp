#include "queue/ready_items.hpp"

namespace ctq {

void ReadyItems::ReadyQueue::push(uint32_t item_index) {
    if (sorted_items_.empty() || sorted_items_.back() < item_index) {
        sorted_items_.push_back(item_index);
    } else {
        out_of_order_items_.push(item_index);
    }
}

uint32_t ReadyItems::ReadyQueue::pop() {
    const uint32_t item_index = get_first_index();
    if (is_first_in_heap()) {
        out_of_order_items_.pop();
    } else if (++head_offset_ == sorted_items_.size()) {
        sorted_items_.clear();
        head_offset_ = 0;
    }
    return item_index;
}

void ReadyItems::add_item(const BatchKey& key, uint32_t item_index) {
    last_queue_ = queues_by_key_.try_emplace(key).first;
    add_to_last_key(item_index);
}

bool ReadyItems::add_to_last_key(uint32_t item_index) {
    if (last_queue_ == queues_by_key_.end()) return false;
    ReadyQueue& ready_queue = last_queue_->second;
    if (ready_queue.empty() || item_index < ready_queue.get_first_index()) {
        if (!ready_queue.empty()) queues_by_first_item_.erase(ready_queue.get_first_index());
        queues_by_first_item_[item_index] = last_queue_;
    }
    ready_queue.push(item_index);
    return true;
}

std::vector<uint32_t> ReadyItems::take_items(const FreeSlotCounter& count_free_slots, uint32_t index_limit) {
    for (auto head = queues_by_first_item_.begin(); head != queues_by_first_item_.end() && head->first < index_limit;
         ++head) {
        const auto queue_iterator = head->second;
        const size_t slot_count = count_free_slots(queue_iterator->first);
        if (slot_count == 0) continue;

        queues_by_first_item_.erase(head);
        ReadyQueue& ready_queue = queue_iterator->second;
        std::vector<uint32_t> item_indexes;
        while (item_indexes.size() < slot_count && !ready_queue.empty() && ready_queue.get_first_index() < index_limit)
            item_indexes.push_back(ready_queue.pop());
        if (ready_queue.empty()) {
            queues_by_key_.erase(queue_iterator);
            last_queue_ = queues_by_key_.end();
        } else {
            queues_by_first_item_[ready_queue.get_first_index()] = queue_iterator;
        }
        return item_indexes;
    }
    return {};
}

std::vector<BatchKey> ReadyItems::get_keys(uint32_t index_limit) const {
    std::vector<BatchKey> batch_keys;
    for (auto head = queues_by_first_item_.begin(); head != queues_by_first_item_.end() && head->first < index_limit;
         ++head)
        batch_keys.push_back(head->second->first);
    return batch_keys;
}

}  // namespace ctq
