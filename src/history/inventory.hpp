#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>

#include "ctq/event.hpp"
#include "ctq/history.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::history {

/// Up to this many objects, the segments' Bloom filters exclude most segments. With more, false positives prevail.
inline constexpr size_t max_filtered_object_count = 100;

/// Distinct objects in their stored form, in the order in which they were added.
class Inventory {
public:
    /// Ignores an object that was already added.
    void add_object(std::string_view object);

    size_t size() const { return objects_.size(); }
    bool empty() const { return objects_.empty(); }
    std::string_view get_object(size_t index) const { return objects_[index]; }
    /// Returns the index of the object of `entry`, which may have an empty line.
    std::optional<size_t> find_index(const Entry& entry) const;

    /// Returns a value for `Query::objects`: all objects if there are few, and otherwise none.
    std::set<std::string, std::less<>> make_object_filter() const;
    /// Returns the SHA-256 digest of the objects, sorted bytewise, each followed by a line feed.
    Digest compute_digest() const;

private:
    Arena text_;
    std::deque<std::string_view> objects_;
    StringHashMap indexes_;
};

}  // namespace ctq::history
