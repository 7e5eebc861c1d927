#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <vector>

namespace ctq::postgres {

/// A set of entry ids. They are large and clustered, so it stores a bitmap for each block of ids that is in use.
class EntryIdSet {
public:
    bool contains(int64_t id) const {
        const auto block = blocks_.find(id / block_size);
        return block != blocks_.end() && block->second[get_bit_index(id)];
    }
    void insert(int64_t id) {
        auto bit = blocks_[id / block_size][get_bit_index(id)];
        size_ += bit ? 0 : 1;
        bit = true;
    }
    void erase(int64_t id) {
        const auto block = blocks_.find(id / block_size);
        if (block == blocks_.end() || !block->second[get_bit_index(id)]) return;
        block->second.reset(get_bit_index(id));
        --size_;
    }

    uint64_t size() const { return size_; }
    /// In ascending order.
    std::vector<uint64_t> get_ids() const {
        std::vector<uint64_t> ids;
        for (const auto& [block_number, bits] : blocks_) {
            for (int64_t id = block_number * block_size; id < (block_number + 1) * block_size; ++id) {
                if (bits[get_bit_index(id)]) ids.push_back(static_cast<uint64_t>(id));
            }
        }
        return ids;
    }

private:
    static constexpr int64_t block_size = 16384;

    static size_t get_bit_index(int64_t id) { return static_cast<size_t>(id % block_size); }

    std::map<int64_t, std::bitset<block_size>> blocks_;
    uint64_t size_ = 0;
};

}  // namespace ctq::postgres
