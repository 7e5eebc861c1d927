#pragma once

#include <cstdint>
#include <cstring>
#include <memory_resource>
#include <string_view>
#include <utility>
#include <vector>

#include "util/arena.hpp"
#include "util/hash.hpp"

namespace ctq {

/// An open-addressing hash map from strings to `uint32_t`, which compares keys in full. Keys are never erased, and the
/// address of a value is stable.
///
/// With millions of keys, a lookup costs two cache misses: one for the slot and one for the key. Unlike a library's
/// map, this one lets a caller that knows its next keys prefetch both.
class StringHashMap {
public:
    using Fingerprint = uint32_t;

    /// Never returns 0, which marks an empty slot.
    static Fingerprint get_fingerprint(std::string_view key) {
        return static_cast<Fingerprint>(hash_bytes(key) >> 32) | 1;
    }

    bool empty() const { return size_ == 0; }
    size_t size() const { return size_; }

    template <class Visitor>
    void for_each_key(Visitor visit_key) const {
        for (const Slot& slot : slots_) {
            if (slot.fingerprint != 0) visit_key(get_node(slot).key());
        }
    }

    void prefetch_slot(Fingerprint fingerprint) const { __builtin_prefetch(&slots_[get_bucket_index(fingerprint)]); }
    /// Call this some time after `prefetch_slot`, because it reads the slot. Unless it is inlined, GCC treats it as
    /// having no effect and removes the call.
    [[gnu::always_inline]] void prefetch_key(Fingerprint fingerprint) const {
        size_t i = get_bucket_index(fingerprint);
        while (slots_[i].fingerprint != fingerprint && slots_[i].fingerprint != 0) i = get_next_index(i);
        if (slots_[i].fingerprint == 0) return;
        const char* node = nodes_.at(slots_[i].node);
        __builtin_prefetch(node);
        __builtin_prefetch(node + 40);
    }

    uint32_t* find(std::string_view key, Fingerprint fingerprint) const {
        const Slot& slot = slots_[find_slot_index(key, fingerprint)];
        return slot.fingerprint == 0 ? nullptr : &get_node(slot).value;
    }
    uint32_t* find(std::string_view key) const { return find(key, get_fingerprint(key)); }

    /// Inserts `key` with `value` if it is absent. Returns a pointer to the key's value, and whether it was inserted.
    [[gnu::always_inline]] std::pair<uint32_t*, bool> emplace(std::string_view key, Fingerprint fingerprint,
                                                              uint32_t value) {
        if (size_ * 8 >= slots_.size() * 5) grow_table();
        Slot& slot = slots_[find_slot_index(key, fingerprint)];
        if (slot.fingerprint != 0) return {&get_node(slot).value, false};
        slot = {fingerprint, nodes_.allocate(sizeof(Node) + key.size())};
        auto* new_node = new (nodes_.at(slot.node)) Node{value, static_cast<uint32_t>(key.size())};
        std::memcpy(new_node + 1, key.data(), key.size());
        ++size_;
        return {&new_node->value, true};
    }

    /// Inserts `key` with the value 0, for a map that is used as a set.
    void insert(std::string_view key) { emplace(key, get_fingerprint(key), 0); }
    bool contains(std::string_view key) const { return find(key) != nullptr; }

private:
    struct Slot {
        Fingerprint fingerprint = 0;
        Arena::Ref node = 0;
    };
    /// In the arena, the `length` bytes of the key follow this header.
    struct Node {
        uint32_t value;
        uint32_t length;
        std::string_view key() const { return {reinterpret_cast<const char*>(this + 1), length}; }
    };

    Node& get_node(const Slot& slot) const { return *reinterpret_cast<Node*>(nodes_.at(slot.node)); }
    size_t get_bucket_index(Fingerprint fingerprint) const { return fingerprint >> shift_; }
    size_t get_next_index(size_t i) const { return (i + 1) & (slots_.size() - 1); }

    size_t find_slot_index(std::string_view key, Fingerprint fingerprint) const {
        size_t i = get_bucket_index(fingerprint);
        while (slots_[i].fingerprint != 0 && (slots_[i].fingerprint != fingerprint || get_node(slots_[i]).key() != key))
            i = get_next_index(i);
        return i;
    }

    /// A slot's index is the top bits of its fingerprint, so rehashing accesses memory sequentially and reads no key.
    void grow_table() {
        // A small table grows by 4 instead of 2, which rehashes fewer slots in total.
        const unsigned growth_bits = slots_.size() < (size_t{1} << 20) ? 2 : 1;
        auto old_slots = std::exchange(slots_, std::pmr::vector<Slot>(slots_.size() << growth_bits));
        shift_ -= growth_bits;
        // Whether a slot is used is unpredictable, so this loop compacts the used slots without a branch.
        size_t used_count = 0;
        for (const Slot slot : old_slots) {
            old_slots[used_count] = slot;
            used_count += slot.fingerprint != 0 ? 1 : 0;
        }
        for (const Slot& slot : std::span(old_slots).first(used_count)) {
            size_t i = get_bucket_index(slot.fingerprint);
            while (slots_[i].fingerprint != 0) i = get_next_index(i);
            slots_[i] = slot;
        }
    }

    unsigned shift_ = 26;
    std::pmr::vector<Slot> slots_ = std::pmr::vector<Slot>(size_t{1} << (32 - shift_));
    size_t size_ = 0;
    Arena nodes_;
};

}  // namespace ctq
