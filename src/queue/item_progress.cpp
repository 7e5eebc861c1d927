#include "queue/item_progress.hpp"

#include <utility>

#include "ctq/error.hpp"
#include "util/record.hpp"

namespace ctq {
namespace {

/// An item is stored as one letter, its handle and `|`. The letter is 'a' plus the sum of the item's flags.
constexpr int container_flag = 1;
constexpr int suspect_flag = 2;
constexpr int deferred_flag = 4;
constexpr int finished_flag = 8;

std::string encode_progress_items(const std::vector<ItemProgress::Item>& items) {
    std::string text;
    for (const ItemProgress::Item& item : items) {
        const int flags = (item.is_container ? container_flag : 0) | (item.is_suspect ? suspect_flag : 0) |
                          (item.is_deferred ? deferred_flag : 0) | (item.is_finished ? finished_flag : 0);
        text.append(1, static_cast<char>('a' + flags)).append(item.handle).push_back('|');
    }
    return text;
}

std::vector<ItemProgress::Item> parse_progress_items(std::string_view text) {
    std::vector<ItemProgress::Item> items;
    while (!text.empty()) {
        const std::string_view field = consume_token(text, '|');
        if (field.size() < 2) throw CorruptionError(fmt::format("expected flags and a handle, found {}", quote(field)));
        const int flags = field.front() - 'a';
        items.push_back({.handle = std::string(field.substr(1)),
                         .is_container = (flags & container_flag) != 0,
                         .is_suspect = (flags & suspect_flag) != 0,
                         .is_deferred = (flags & deferred_flag) != 0,
                         .is_finished = (flags & finished_flag) != 0});
    }
    return items;
}

Outcome read_progress_outcome(RecordReader& record) {
    const uint64_t number = record.read_number();
    if (number >= outcome_count) throw CorruptionError(fmt::format("unknown outcome number {}", number));
    return static_cast<Outcome>(number);
}

}  // namespace

std::string encode_item_progress(const ItemProgress& progress) {
    RecordWriter record;
    record << encode_progress_items(progress.items) << progress.batch_limit << progress.container_handle
           << std::to_underlying(progress.container_outcome) << progress.container_reason << progress.finished_count
           << progress.success_count << progress.failed_count << progress.interruption.has_value();
    if (const auto& interruption = progress.interruption) {
        record << interruption->reason << interruption->output << interruption->outcome.has_value();
        if (interruption->outcome) record << std::to_underlying(*interruption->outcome);
    }
    for (const std::string& handle : progress.failed_handles) record << handle;
    return std::string(record.get_encoded_fields());
}

ItemProgress parse_item_progress(std::string_view text) {
    RecordReader record = RecordReader::from_verified_fields(text);
    ItemProgress progress{.items = parse_progress_items(record.read_text()),
                          .batch_limit = record.read_number<uint32_t>(),
                          .container_handle = record.read_text(),
                          .container_outcome = read_progress_outcome(record),
                          .container_reason = record.read_text(),
                          .finished_count = record.read_number(),
                          .success_count = record.read_number(),
                          .failed_count = record.read_number()};
    if (record.read_flag()) {
        progress.interruption = {.reason = record.read_text(), .output = record.read_text()};
        if (record.read_flag()) progress.interruption->outcome = read_progress_outcome(record);
    }
    while (!record.is_at_end()) progress.failed_handles.push_back(record.read_text());
    return progress;
}

}  // namespace ctq
