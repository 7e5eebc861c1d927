#include "history/later_work.hpp"

#include <algorithm>
#include <ranges>

#include "history/reader.hpp"
#include "util/hash.hpp"

namespace ctq::history {

LaterWorkIndex::LaterWorkIndex(QueueInspector& store, const TaskEffects& effects, const std::string& queue)
    : store_(store), effects_(effects), queues_{{queue}} {
    for (std::string& name : store.list_queues()) {
        if (name != queue) queues_.push_back({std::move(name)});
    }
}

const LaterWorkIndex::TaskList& LaterWorkIndex::intern_task_list(std::string_view tasks) {
    const auto match = task_lists_.find(tasks);
    return match != task_lists_.end() ? *match : *task_lists_.emplace(tasks, effects_.get_effects(tasks)).first;
}

std::optional<uint64_t> LaterWorkIndex::find_sequence(const PastRequest& request, size_t queue_index) const {
    if (queue_index == own_queue_index) return request.sequence == 0 ? std::nullopt : std::optional(request.sequence);
    if (queue_index == restored_queue_index || !request.history_lengths) return std::nullopt;
    return find_history_length(*request.history_lengths, queues_[queue_index].name);
}

void LaterWorkIndex::add_request(const PastRequest& request) {
    const Entry entry(request.line);
    const auto object_index = static_cast<uint32_t>(groups_by_object_.size());
    if (object_indexes_.emplace(entry.object(), StringHashMap::get_fingerprint(entry.object()), object_index).second)
        groups_by_object_.emplace_back();
    const TaskEffects::Effects effects = intern_task_list(entry.tasks()).second;
    request_effects_.destructive |= effects.destructive;
    request_effects_.affects_others |= effects.affects_others;

    earliest_time_ = std::min(earliest_time_, request.time);
    const bool has_same_lengths = last_history_lengths_ && *last_history_lengths_ == request.history_lengths;
    last_history_lengths_ = request.history_lengths;
    for (size_t queue_index = 0; queue_index < (has_same_lengths ? 1 : queues_.size()); ++queue_index) {
        // An unset optional compares less than any number.
        std::optional<uint64_t>& after_sequence = queues_[queue_index].after_sequence;
        after_sequence = std::min(after_sequence, find_sequence(request, queue_index));
    }
}

void LaterWorkIndex::load_work(const WarningHandler& warn) {
    for (size_t queue_index = 0; queue_index < queues_.size(); ++queue_index) {
        try {
            load_queue(queue_index, warn);
        } catch (const Error& error) {
            if (queue_index == own_queue_index) throw;
            warn(fmt::format("{}; a removal in that queue would go unnoticed", error.what()));
        }
    }
}

bool LaterWorkIndex::is_relevant(const Entry& entry) {
    if (entry.line().empty()) return false;
    return request_effects_.affects_others || intern_task_list(entry.tasks()).second.affects_others ||
           object_indexes_.contains(entry.object());
}

void LaterWorkIndex::load_queue(size_t queue_index, const WarningHandler& warn) {
    const auto& [queue, after_sequence] = queues_[queue_index];
    Reader reader(store_, queue,
                  {.since = after_sequence ? epoch : earliest_time_,
                   .matches_entry = [this](const Entry& entry) { return is_relevant(entry); },
                   .after_sequence = after_sequence.value_or(0)},
                  warn);
    const auto add_unread_events = [&] {
        while (const Event* event = reader.read_next()) add_event(queue_index, *event);
    };
    add_unread_events();
    store_.scan_pending(
        queue,
        [&](std::span<ScannedEntry> block) {
            for (const ScannedEntry& pending : block) {
                if (is_relevant(pending.entry))
                    add_work(queue_index, pending.entry, {.line_hash = hash_bytes(pending.entry.line())});
            }
            return true;
        },
        ignore);
    // An entry may have left the queue between the end of the history and the scan.
    reader.reload_index();
    add_unread_events();
    has_damaged_history_ |= !reader.problems().empty();
}

void LaterWorkIndex::add_event(size_t queue_index, const Event& event) {
    Work work{hash_bytes(event.entry.line()), event.sequence, event.time,
              event.started_at.value_or(event.time - std::chrono::ceil<Duration>(event.run_time))};
    if (is_cancelled_entry(event)) {
        // The failed attempts of an entry that is then cancelled are not work to protect.
        return for_each_own_group(queue_index, event.entry, [&](WorkGroup& group) {
            std::erase_if(group.latest_work, [&](const Work& attempt) {
                return attempt.line_hash == work.line_hash && attempt.state == Work::State::waiting &&
                       attempt.sequence != UINT64_MAX;
            });
        });
    }
    if (!event.has_run() && event.outcome != Outcome::duplicate) return;
    if (event.entry_state != EntryState::pending) {
        work.state = event.entry_state == EntryState::finished ? Work::State::succeeded : Work::State::left;
    } else if (event.outcome == Outcome::success || event.outcome == Outcome::unconfirmed) {
        work.state = Work::State::advanced;
    }
    add_work(queue_index, event.entry, work);
}

void LaterWorkIndex::for_each_own_group(size_t queue_index, const Entry& entry,
                                        const std::function<void(WorkGroup&)>& visit_group) {
    const TaskList& task_list = intern_task_list(entry.tasks());
    const auto visit_group_in = [&](WorkGroups& groups) {
        const auto match = std::ranges::find_if(groups, [&](const WorkGroup& group) {
            return group.queue_index == queue_index && group.task_list == &task_list;
        });
        visit_group(match != groups.end() ? *match : groups.emplace_back(queue_index, &task_list));
    };
    if (const uint32_t* object_index = object_indexes_.find(entry.object()))
        visit_group_in(groups_by_object_[*object_index]);
    if (request_effects_.affects_others || task_list.second.affects_others) visit_group_in(cross_object_groups_);
}

void LaterWorkIndex::add_work(size_t queue_index, const Entry& entry, const Work& work) {
    for_each_own_group(queue_index, entry, [&](WorkGroup& group) {
        std::vector<Work>& latest_work = group.latest_work;
        Work new_work = work;
        const auto earlier_attempt = std::ranges::find_if(latest_work, [&](const Work& other) {
            return other.line_hash == work.line_hash && other.state <= Work::State::advanced &&
                   other.sequence != UINT64_MAX;
        });
        if (earlier_attempt != latest_work.end()) {
            new_work.state = std::max(work.state, earlier_attempt->state);
            new_work.started_at = earlier_attempt->started_at;
            latest_work.erase(earlier_attempt);
        }
        if (latest_work.size() > PrecedingEntries::max_count) latest_work.erase(latest_work.begin());
        latest_work.push_back(new_work);
    });
}

void LaterWorkIndex::add_restored_entry(const Entry& entry) {
    if (request_effects_.destructive) add_work(restored_queue_index, entry, {});
}

const LaterWorkIndex::WorkGroups& LaterWorkIndex::get_object_groups(std::string_view object) const {
    static const WorkGroups no_groups;
    const uint32_t* object_index = object_indexes_.find(object);
    return object_index == nullptr ? no_groups : groups_by_object_[*object_index];
}

std::vector<const LaterWorkIndex::WorkGroup*> LaterWorkIndex::find_conflicting_groups(const Entry& entry) const {
    std::vector<const WorkGroup*> groups;
    const WorkGroups& object_groups = get_object_groups(entry.object());
    if (object_groups.empty() && cross_object_groups_.empty()) return groups;
    const TaskEffects::Effects effects = effects_.get_effects(entry.tasks());
    const auto has_conflicting_tasks = [&](const WorkGroup& group) {
        return group.task_list->first != entry.tasks() && (effects.destructive || group.task_list->second.destructive);
    };
    for (const WorkGroup& group : object_groups) {
        if (has_conflicting_tasks(group)) groups.push_back(&group);
    }
    for (const WorkGroup& group : cross_object_groups_) {
        if (has_conflicting_tasks(group) && (effects.affects_others || group.task_list->second.affects_others))
            groups.push_back(&group);
    }
    return groups;
}

std::vector<LaterWorkIndex::Work> LaterWorkIndex::get_later_work(const PastRequest& request,
                                                                 const WorkGroup& group) const {
    const std::optional<uint64_t> sequence = find_sequence(request, group.queue_index);
    std::vector<Work> later_work;
    std::ranges::copy_if(group.latest_work, std::back_inserter(later_work), [&](const Work& work) {
        return sequence ? work.sequence > *sequence : work.time >= request.time;
    });
    return later_work;
}

std::optional<SupersedingWork> LaterWorkIndex::find_superseding_work(
    const PastRequest& request, const OlderEntryCounter& count_older_entries) const {
    const Entry entry(request.line);
    for (const WorkGroup* group : find_conflicting_groups(entry)) {
        if (group->queue_index == restored_queue_index) continue;
        const bool is_own_queue = group->queue_index == own_queue_index;
        const std::vector<Work> later_work = get_later_work(request, *group);
        // Entries may have equal lines, so each preceding entry accounts for only one of them.
        const auto newer_work = std::ranges::find_if(later_work, [&](const Work& work) {
            if (!is_own_queue) return true;
            const auto preceding_count =
                std::ranges::count(request.preceding.items, work.line_hash, &PrecedingEntries::Item::line_hash);
            const size_t older_count =
                static_cast<size_t>(preceding_count) + (count_older_entries ? count_older_entries(work.line_hash) : 0);
            return static_cast<size_t>(std::ranges::count(later_work, work.line_hash, &Work::line_hash)) > older_count;
        });
        const bool is_found = newer_work != later_work.end();
        const bool may_have_evicted_work = later_work.size() > PrecedingEntries::max_count;
        if (!is_found && !may_have_evicted_work) continue;
        const auto is_this_group = [&](const WorkGroup& other) { return &other == group; };
        return SupersedingWork{.tasks = group->task_list->first,
                               .is_order_known = is_found && (!is_own_queue || request.preceding.is_complete),
                               .may_be_other_object = std::ranges::any_of(cross_object_groups_, is_this_group)};
    }
    return std::nullopt;
}

std::optional<uint64_t> LaterWorkIndex::find_successful_run(const PastRequest& request) const {
    const Entry entry(request.line);
    std::optional<uint64_t> run_sequence;
    for (const WorkGroup& group : get_object_groups(entry.object())) {
        if (group.queue_index != own_queue_index || group.task_list->first != entry.tasks()) continue;
        std::vector<PrecedingEntries::Item> preceding_items = request.preceding.items;
        for (const Work& work : get_later_work(request, group)) {
            // A delayed entry, or one from format 2, has no complete list, so only the times can tell.
            bool has_started_later = request.preceding.is_complete ||
                                     work.started_at >= std::max(request.time, request.due_at.value_or(epoch));
            const auto item = std::ranges::find(preceding_items, work.line_hash, &PrecedingEntries::Item::line_hash);
            if (item != preceding_items.end()) {
                // The list is in reverse queue order, and only the first entry for an object can have started.
                const auto started_item = std::ranges::find_if(preceding_items, [&](const auto& other) {
                    return other.line_hash == work.line_hash && other.is_started;
                });
                has_started_later = started_item == preceding_items.end();
                preceding_items.erase(has_started_later ? item : started_item);
            }
            if (has_started_later && work.state == Work::State::succeeded) run_sequence = work.sequence;
        }
    }
    return run_sequence;
}

bool LaterWorkIndex::has_standing_run(const PastRequest& request) const {
    const std::optional<uint64_t> run_sequence = find_successful_run(request);
    return run_sequence &&
           std::ranges::none_of(find_conflicting_groups(Entry(request.line)), [&](const WorkGroup* group) {
               return std::ranges::any_of(get_later_work(request, *group), [&](const Work& work) {
                   return group->queue_index != own_queue_index || work.sequence > *run_sequence;
               });
           });
}

}  // namespace ctq::history
