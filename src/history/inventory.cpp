#include "history/inventory.hpp"

#include <algorithm>
#include <vector>

#include "util/sha256.hpp"

namespace ctq::history {

void Inventory::add_object(std::string_view object) {
    if (!indexes_.emplace(object, StringHashMap::get_fingerprint(object), static_cast<uint32_t>(size())).second) return;
    char* copy = text_.at(text_.allocate(object.size()));
    objects_.emplace_back(copy, object.copy(copy, object.size()));
}

std::optional<size_t> Inventory::find_index(const Entry& entry) const {
    const uint32_t* index = entry.line().empty() ? nullptr : indexes_.find(entry.object());
    return index != nullptr ? std::optional<size_t>(*index) : std::nullopt;
}

std::set<std::string, std::less<>> Inventory::make_object_filter() const {
    if (size() > max_filtered_object_count) return {};
    return {objects_.begin(), objects_.end()};
}

Digest Inventory::compute_digest() const {
    std::vector<std::string_view> sorted_objects(objects_.begin(), objects_.end());
    std::ranges::sort(sorted_objects);
    std::string lines;
    for (const std::string_view object : sorted_objects) lines.append(object).push_back('\n');
    return compute_sha256({lines});
}

}  // namespace ctq::history
