#include "history/failed_list.hpp"

#include <set>

#include "history/event_log.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq::history {

FailedList load_failed_list(const Source& source, const TaskEffects& effects, const FailedListLoadOptions& options) {
    return {source, effects, options};
}

void for_each_open_failure(QueueInspector& store, const std::string& queue, const TaskEffects& effects,
                           const WarningHandler& warn, const std::function<void(const Event&)>& visit_failure) {
    const auto on_corrupt_record = [&](std::string_view) {
        warn(fmt::format("the failed list of queue {} has a corrupt record", quote(queue)));
    };
    load_failed_list(store.read_list(queue, SideList::failed), effects, {.on_corrupt_record = on_corrupt_record})
        .for_each_failure([&](const Event& failure, const FailedList::Item&) { visit_failure(failure); });
}

FailedList::FailedList(const Source& source, const TaskEffects& effects, const FailedListLoadOptions& options)
    : FailedList(effects, options.keep_records) {
    const auto apply_if_selected = [&](const Event& event, std::string_view record) {
        if (options.matches_object && !(event.has_entry() && options.matches_object(event.entry.object()))) return;
        apply_event(event, record);
    };
    for_each_event(source, apply_if_selected,
                   [&](std::string_view record) { options.on_corrupt_record(std::string(record) + '\n'); });
}

bool FailedList::resolves_failure(const Event& event, const Item& item) {
    // A release does not show that the task has succeeded.
    if (event.outcome == Outcome::released) return false;
    const bool has_ended = event.entry_state == EntryState::finished || event.entry_state == EntryState::failed ||
                           event.detail == EventDetail::failed_items;
    return has_ended && !item.is_resolved && event.entry.tasks() == item.tasks;
}

bool FailedList::supersedes_failure(const Event& event, const Item& item) const {
    return event.has_run() && !item.is_resolved && item.superseded_by.empty() && event.entry.tasks() != item.tasks &&
           effects_.get_effects(event.entry.tasks()).destructive;
}

bool FailedList::affects_list(const Event& event) const {
    const uint32_t* last = event.has_entry() ? objects_.find(event.entry.object()) : nullptr;
    for (uint32_t item_number = last != nullptr ? *last : 0; item_number != 0;
         item_number = items_[item_number - 1].previous) {
        if (resolves_failure(event, items_[item_number - 1]) || supersedes_failure(event, items_[item_number - 1]))
            return true;
    }
    return false;
}

void FailedList::apply_event(const Event& event, std::string_view record) {
    if (!event.has_entry()) return;
    const std::string_view object = event.entry.object();
    uint32_t& last = *objects_.emplace(object, StringHashMap::get_fingerprint(object), 0).first;
    for (uint32_t* link = &last; *link != 0;) {
        Item& item = items_[*link - 1];
        if (supersedes_failure(event, item)) item.superseded_by = event.entry.tasks();
        if (resolves_failure(event, item)) {
            *link = item.previous;
            item.is_resolved = true;
            std::string().swap(item.record);
            --size_;
        } else {
            link = &item.previous;
        }
    }
    if (event.entry_state != EntryState::failed) return;
    items_.push_back({.tasks = std::string(event.entry.tasks()),
                      .record = std::string(keeps_records_ ? record : ""),
                      .previous = last});
    last = static_cast<uint32_t>(items_.size());
    ++size_;
}

void FailedList::visit_failures(const FailureVisitor& visit_failure, const Sink& keep) const {
    EventParser parser;
    for (const Item& item : items_) {
        if (item.is_resolved) continue;
        const Event& failure = parser.parse(RecordReader(item.record));
        if (!visit_failure(failure, item)) continue;
        std::string records = item.record + '\n';
        if (!item.superseded_by.empty()) {
            const std::string line = fmt::format("||{}|{}", item.superseded_by, failure.entry.object());
            append_event_record(records,
                                {.time = failure.time, .entry = Entry(line), .entry_state = EntryState::pending});
        }
        keep(records);
    }
}

void FailedList::for_each_failure(const std::function<void(const Event&, const Item&)>& visit_failure) const {
    EventParser parser;
    for (const Item& item : items_) {
        if (!item.is_resolved) visit_failure(parser.parse(RecordReader(item.record)), item);
    }
}

void FailedListWriter::read_new_records(const TaskEffects& effects, const ReadFrom& read) {
    const auto reset_state = [&] {
        effects_ = effects;
        list_.emplace(effects, false);
        record_count_ = last_offset_ = 0;
        last_record_.clear();
    };
    if (!list_ || effects != effects_) reset_state();

    Source unread = read(last_offset_);
    std::string stored_record(last_record_.size(), '\0');
    for (std::span<char> unfilled(stored_record); !unfilled.empty();) {
        const size_t count = unread(unfilled);
        unfilled = unfilled.subspan(count > 0 ? count : unfilled.size());
    }
    if (stored_record != last_record_) {
        reset_state();
        unread = read(0);
    }
    const auto advance_offset = [&](std::string_view record) {
        ++record_count_;
        last_offset_ += last_record_.size();
        last_record_.assign(record).push_back('\n');
    };
    const auto add = [&](const Event& event, std::string_view record) {
        list_->apply_event(event, record);
        advance_offset(record);
    };
    for_each_event(unread, add, advance_offset);
}

std::string FailedListWriter::select_records(const EncodedEvents& events, const TaskEffects& effects,
                                             const ReadFrom& read, bool may_have_changed) {
    if (may_have_changed || !list_ || effects != effects_) read_new_records(effects, read);
    const FailedList& list = list_.value();
    std::string records;
    if (list.size() == 0 && events.failed.empty()) return records;

    std::set<std::string, std::less<>> newly_failed;
    EventDecoder decoder;
    decoder.reset(events.history);
    while (decoder.read_next_event()) {
        if (decoder.is_duplicate() || decoder.entry().line().empty()) continue;
        const std::string_view object = decoder.entry().object();
        // Most events of a large release are for objects that have never failed, and need not be parsed.
        if (events.failed.empty() && !list.has_object(object)) continue;
        const Event* decoded_event = decoder.get_event();
        if (decoded_event == nullptr) continue;
        Event event = *decoded_event;
        // The store assigns the sequence number later.
        event.sequence = 0;
        if (event.entry_state == EntryState::failed) {
            newly_failed.emplace(object);
            append_event_record(records, event);
        } else if (list.affects_list(event) || newly_failed.contains(object)) {
            event.output = {};
            append_event_record(records, event);
        }
    }
    return records;
}

ListRewriter FailedListWriter::make_compactor(const TaskEffects& effects) {
    return [effects](const Source& stored, const Sink& keep, const Sink& /*record*/) {
        const FailedList list = load_failed_list(stored, effects, {.on_corrupt_record = keep});
        list.visit_failures([](const Event&, const FailedList::Item&) { return true; }, keep);
        return EnqueuePayload();
    };
}

}  // namespace ctq::history
