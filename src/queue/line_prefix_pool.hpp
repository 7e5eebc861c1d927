#pragma once

#include <algorithm>
#include <string_view>

#include "ctq/entry.hpp"
#include "util/arena.hpp"

namespace ctq {

/// Stores the user and ticket fields of duplicates, whose other fields are their original's. Consecutive entries with
/// equal fields share one copy.
class LinePrefixPool {
public:
    Arena::Ref add_prefix(const Entry& entry) {
        const std::string_view prefix = entry.line().substr(0, entry.line().size() - entry.get_dedup_key().size());
        if (prefix == last_prefix_) return last_ref_;
        last_ref_ = arena_.allocate(prefix.size() + 1);
        char* arena_text = arena_.at(last_ref_);
        *std::copy(prefix.begin(), prefix.end(), arena_text) = '\0';
        last_prefix_ = {arena_text, prefix.size()};
        return last_ref_;
    }

    std::string_view get_prefix(Arena::Ref ref) const { return arena_.at(ref); }

    /// Unless it is inlined, GCC treats it as having no effect and removes the call.
    [[gnu::always_inline]] void prefetch_prefix(Arena::Ref ref) const {
        __builtin_prefetch(arena_.at(ref));
        __builtin_prefetch(arena_.at(ref) + 63);
    }

private:
    /// Each prefix is terminated by a zero byte, which no entry contains.
    Arena arena_;
    std::string_view last_prefix_;
    Arena::Ref last_ref_ = 0;
};

}  // namespace ctq
