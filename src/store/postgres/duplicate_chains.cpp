#include "store/postgres/duplicate_chains.hpp"

#include <algorithm>
#include <utility>

namespace ctq::postgres {

bool DuplicateChains::read_entries(int64_t last_entry_id) {
    constexpr int max_chunks_per_call = 256;
    for (int chunk_count = 0; chunk_count < max_chunks_per_call; ++chunk_count) {
        if (!scanner_.read_next_chunk(last_entry_id)) return true;
        std::vector<ScannedEntry>& entries = scanner_.entries();
        if (lookahead_count_ == 0) {
            for (const ScannedEntry& scanned : entries) {
                const DuplicateFilter::Decision decision = filter_.classify_without_insert(scanned.entry);
                if (decision.is_duplicate) add_node(scanned, decision);
            }
            continue;
        }
        for (ScannedEntry& scanned : entries) scanned.job_state = nullptr;
        const auto decisions = filter_.classify_block(entries);
        for (size_t i = 0; i < entries.size(); ++i) add_node(entries[i], decisions[i]);
        if (lookahead_count_ == 0) window_end_id_ = scanner_.last_read_id();
    }
    return false;
}

void DuplicateChains::add_node(const ScannedEntry& scanned, DuplicateFilter::Decision decision) {
    const auto node_index = static_cast<uint32_t>(nodes_.size());
    Node& node = nodes_.emplace_back(static_cast<int64_t>(scanned.id), decision.delivery_index);
    if (decision.is_duplicate) {
        node.line_prefix = line_prefixes_.add_prefix(scanned.entry);
        nodes_[std::exchange(chains_[decision.delivery_index].last_index, node_index)].next_index = node_index;
        return;
    }
    chains_.push_back({node_index, node_index});
    if (node.entry_id > required_id_ && lookahead_count_ > 0) --lookahead_count_;
}

uint32_t DuplicateChains::find_node(const Job& job) const {
    const auto entry_id = static_cast<int64_t>(job.id);
    const auto node = std::ranges::lower_bound(nodes_, entry_id, {}, &Node::entry_id);
    return node == nodes_.end() || node->entry_id != entry_id ? no_index : static_cast<uint32_t>(node - nodes_.begin());
}

bool DuplicateChains::is_attached_or_deleted(uint32_t node_index) const {
    if (node_index == no_index) return false;
    return journal_.is_attached(nodes_[node_index].entry_id) || journal_.is_deleted(nodes_[node_index].entry_id);
}

std::vector<uint64_t> DuplicateChains::find_unattached_duplicates(std::span<const Job> jobs) {
    std::vector<uint64_t> entry_ids;
    for (const Job& job : jobs) {
        const uint32_t node_index = job.state.is_started ? no_index : find_node(job);
        if (node_index == no_index) continue;
        uint32_t& last_attached_index = chains_[nodes_[node_index].chain_index].last_attached_index;
        last_attached_index = std::max(last_attached_index, node_index);
        while (is_attached_or_deleted(nodes_[last_attached_index].next_index))
            last_attached_index = nodes_[last_attached_index].next_index;
        for (uint32_t i = nodes_[last_attached_index].next_index; i != no_index; i = nodes_[i].next_index) {
            if (!is_attached_or_deleted(i)) entry_ids.push_back(static_cast<uint64_t>(nodes_[i].entry_id));
        }
    }
    return entry_ids;
}

FinishedDuplicates DuplicateChains::collect_duplicates(std::span<const Job> jobs) const {
    FinishedDuplicates duplicates;
    for (const Job& job : jobs) {
        if (!can_finish_duplicates(job) || journal_.is_cancelled(static_cast<int64_t>(job.id))) continue;
        const uint32_t node_index = find_node(job);
        if (node_index == no_index) continue;
        for (uint32_t i = nodes_[node_index].next_index; is_attached_or_deleted(i); i = nodes_[i].next_index) {
            if (journal_.is_deleted(nodes_[i].entry_id)) continue;
            duplicates.add_duplicate(job, job.id, static_cast<uint64_t>(nodes_[i].entry_id),
                                     line_prefixes_.get_prefix(nodes_[i].line_prefix));
        }
    }
    return duplicates;
}

}  // namespace ctq::postgres
