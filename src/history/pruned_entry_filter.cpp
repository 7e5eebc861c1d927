#include "history/pruned_entry_filter.hpp"

#include <span>
#include <utility>

#include "entry/task_list.hpp"
#include "history/outcome_search.hpp"
#include "util/bloom_filter.hpp"
#include "util/hash.hpp"
#include "util/record.hpp"

namespace ctq::history {
namespace {

constexpr size_t field_filter_bytes = 4096;
constexpr size_t entry_filter_bytes = 4 * field_filter_bytes;

size_t get_filter_offset(PrunedEntryFilter::Field field) {
    return std::to_underlying(field) * field_filter_bytes;
}

}  // namespace

PrunedEntryFilter::PrunedEntryFilter(HistoryStorage& storage) {
    try {
        if (const std::string record = storage.read_pruned_entry_filter(); !record.empty())
            bytes_ = RecordReader(record).read_text();
        if (!empty() && bytes_.size() != entry_filter_bytes) set_all_bits();
    } catch (const CorruptionError&) {
        set_all_bits();
    }
}

void PrunedEntryFilter::add_event(const Event& event) {
    if (!event.has_entry() || get_verdict(event) != false) return;
    const Entry& entry = event.entry;
    add_value(Field::user, entry.user());
    add_value(Field::ticket, entry.ticket_field());
    add_value(Field::task, entry.tasks());
    for (const std::string_view task : split_task_list(entry.tasks())) add_value(Field::task, task);
    add_value(Field::object, entry.object());
}

void PrunedEntryFilter::set_all_bits() {
    bytes_.assign(entry_filter_bytes, '\xff');
}

bool PrunedEntryFilter::may_contain(Field field, std::string_view value) const {
    return !empty() && may_be_in_bloom_filter(std::span(bytes_).subspan(get_filter_offset(field), field_filter_bytes),
                                              hash_bytes(value));
}

std::string PrunedEntryFilter::encode() const {
    return empty() ? "" : encode_record(bytes_);
}

void PrunedEntryFilter::add_value(Field field, std::string_view value) {
    bytes_.resize(entry_filter_bytes);
    add_to_bloom_filter(std::span(bytes_).subspan(get_filter_offset(field), field_filter_bytes), hash_bytes(value));
}

}  // namespace ctq::history
