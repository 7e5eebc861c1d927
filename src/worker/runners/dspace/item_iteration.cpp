#include "worker/runners/dspace/item_iteration.hpp"

#include <algorithm>
#include <expected>
#include <unordered_set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace ctq::worker {
namespace {

/// Bounds the size of the progress, which the store writes twice for each launch.
constexpr size_t max_unfinished_items = 500'000;
/// Above this many unfinished items, a batch is a fixed fraction of them. The total size of the progress records is
/// then linear in the number of items.
constexpr size_t large_item_count = 10'000;
constexpr size_t large_batch_divisor = 20;
constexpr size_t max_named_items = 20;

constexpr std::string_view rolled_back_reason =
    "DSpace rolled back the task's work on the container itself, which it cannot repeat without the items";

/// `handles` are the first of `total_count` items.
std::string format_handles(const StringList& handles, uint64_t total_count) {
    return fmt::format("{}{}", fmt::join(handles, ", "),
                       total_count > handles.size() ? " and more, which ctq log names" : "");
}

/// Returns how far the incomplete run on `container` came, and why it ended.
std::string describe_incomplete_run(const DspaceLaunch& launch, const DspaceObject& container) {
    const std::string item_count = format_count(container.statuses.size() - 1, "item", "items");
    const std::string& last_handle = container.statuses.back().subject;
    if (launch.is_finished(container)) {
        return fmt::format("the run may be incomplete: DSpace can stop at a failure, and {} was the last of {}",
                           last_handle, item_count);
    }
    return fmt::format("the run is incomplete: DSpace stopped after {}{}{} ({})", item_count,
                       container.statuses.size() > 1 ? ", the last being " + last_handle : "",
                       launch.count_kept_statuses(container) == 0 ? ", and rolled back its work" : "",
                       launch.describe_crash());
}

/// Checks that `launch` has listed everything in the container `container_handle`.
std::expected<void, std::string> validate_listing(const DspaceLaunch& launch, const std::string& container_handle) {
    if (!launch.has_exited_cleanly()) return std::unexpected(launch.describe_crash());
    const std::vector<DspaceStatus>& statuses = launch.output.objects.front().statuses;
    if (const auto failure = std::ranges::find_if(statuses, &DspaceStatus::is_failure); failure != statuses.end())
        return std::unexpected(failure->reason);
    if (statuses.empty() || statuses.front().subject != container_handle)
        return std::unexpected("DSpace printed no status for " + container_handle);
    if (statuses.size() == 1) return std::unexpected("it has none");
    return {};
}

/// For a container, the listing task repeats the previous item's status and result, so only the result's text
/// identifies an item.
bool is_item_in_listing(const DspaceStatus& status) {
    return status.text.to_string().contains(fmt::format("No operation performed on {}'", status.subject));
}

}  // namespace

ItemIteration::ItemIteration(ItemProgress progress, const Limits& limits)
    : progress_(std::move(progress)),
      limits_(limits),
      result_{.is_started = true, .resolved_object = progress_.container_handle},
      failure_output_(limits.max_output_bytes),
      success_output_(limits.max_output_bytes) {
    for (size_t i = 0; i < progress_.items.size(); ++i) item_indexes_[progress_.items[i].handle] = i;
}

size_t ItemIteration::get_default_batch_size() const {
    const size_t item_count = progress_.items.size();
    return std::max(limits_.max_batch_size, item_count > large_item_count ? item_count / large_batch_divisor : 1);
}

StringList ItemIteration::select_batch() const {
    auto due_items = progress_.items | std::views::filter([](const Item& item) { return !item.is_deferred; });
    // The first nested container includes every later one that is inside it, and their items.
    if (const auto container = std::ranges::find_if(due_items, &Item::is_container); container != due_items.end())
        return {container->handle};
    const size_t batch_size = progress_.batch_limit == 0 ? get_default_batch_size() : progress_.batch_limit;
    StringList handles;
    for (const Item& item : due_items) {
        if (!item.is_suspect && handles.size() < batch_size) handles.push_back(item.handle);
    }
    if (handles.empty()) handles.push_back(due_items.front().handle);
    return handles;
}

bool ItemIteration::is_next_item_suspect() const {
    return std::ranges::all_of(progress_.items, [](const Item& item) { return item.is_deferred || item.is_suspect; });
}

ItemIteration::Item& ItemIteration::find_or_add_item(const std::string& handle) {
    const auto [match, is_new] = item_indexes_.try_emplace(handle, progress_.items.size());
    if (is_new) progress_.items.push_back({.handle = handle});
    return progress_.items[match->second];
}

void ItemIteration::record_item(const std::string& handle, Outcome outcome, std::string reason, std::string output,
                                bool is_final) {
    Item& item = find_or_add_item(handle);
    const bool is_failure = outcome == Outcome::fail || outcome == Outcome::error;
    // DSpace visits an item once for each collection that it is mapped into.
    const bool is_repeated = item.is_finished;
    item.is_deferred = outcome == Outcome::error && !is_final && !limits_.is_last_attempt;
    item.is_finished = !item.is_deferred;
    if (item.is_finished && (!is_repeated || is_failure)) {
        progress_.finished_count += is_repeated ? 0 : 1;
        progress_.success_count += outcome == Outcome::success ? 1 : 0;
        if (is_failure && !std::ranges::contains(progress_.failed_handles, handle)) {
            ++progress_.failed_count;
            if (progress_.failed_handles.size() < max_named_items) progress_.failed_handles.push_back(handle);
        }
    }
    (is_failure ? failure_output_ : success_output_).append(output);
    EntryState state = is_failure ? EntryState::failed : EntryState::finished;
    if (item.is_deferred) state = EntryState::pending;
    result_.item_results.push_back({handle, outcome, state, std::move(reason), std::move(output)});
}

void ItemIteration::record_contained_items(const DspaceLaunch& launch, const DspaceObject& object) {
    const size_t kept_count = launch.count_kept_statuses(object);
    for (size_t i = 1; i < object.statuses.size(); ++i) {
        const DspaceStatus& status = object.statuses[i];
        if (i < kept_count) {
            record_item(status.subject, status.outcome, status.reason, status.text.to_string());
        } else if (status.outcome == Outcome::fail) {
            // The finding stands, but the item runs again, because the task may have edited it.
            result_.item_results.push_back(
                {status.subject, status.outcome, EntryState::failed, status.reason, status.text.to_string()});
        }
    }
}

JobResult ItemIteration::apply_container_run(const DspaceLaunch& launch, const DspaceObject& container) {
    const DspaceStatus& own_status = container.statuses.front();
    const bool is_own_work_lost = launch.count_kept_statuses(container) == 0 && own_status.outcome == Outcome::success;
    progress_.container_handle = own_status.subject;
    progress_.container_outcome = is_own_work_lost ? Outcome::error : own_status.outcome;
    progress_.container_reason = is_own_work_lost ? std::string(rolled_back_reason) : own_status.reason;
    (own_status.is_failure() ? failure_output_ : success_output_).append(own_status.text.to_string());
    record_contained_items(launch, container);

    const bool is_finished = launch.is_finished(container);
    const bool is_complete = is_finished && !(launch.traits.may_suspend && container.statuses.back().is_failure());
    const auto deferred_count = static_cast<size_t>(std::ranges::count_if(progress_.items, &Item::is_deferred));
    const bool can_continue = !launch.traits.is_destructive && progress_.items.size() <= max_unfinished_items;
    if (is_complete && (can_continue || deferred_count == 0)) return make_step_result();

    ItemProgress::Interruption interruption{
        .outcome = is_finished && deferred_count == 0 ? Outcome::fail : Outcome::error,
        .reason = is_complete ? format_count(deferred_count, "item", "items") + " ended in an error"
                              : describe_incomplete_run(launch, container),
        .output = is_finished ? failure_output_.to_string() : launch.output.sample.to_string()};
    const bool is_cause_of_crash = launch.has_single_object() || launch.output.has_task_exception;
    if (!is_finished && (launch.command_result.is_stopped || !is_cause_of_crash)) interruption.outcome.reset();
    if (!can_continue) return make_interrupted_result(std::move(interruption));

    if (!is_finished && !launch.command_result.is_stopped) {
        result_.outcome = Outcome::error;
        result_.reason = interruption.reason + "; continuing by item, which costs no attempt";
        result_.output = interruption.output;
        result_.is_attempt_refunded = true;
    }
    progress_.interruption = std::move(interruption);
    return store_progress();
}

JobResult ItemIteration::apply_listing(const DspaceLaunch& launch) {
    if (launch.command_result.is_stopped) return store_progress();
    ItemProgress::Interruption interruption = std::exchange(progress_.interruption, std::nullopt).value();
    const auto abandon_iteration = [&](std::string_view cause) {
        interruption.reason += fmt::format("; cannot list its items with {}: {}", listing_task, cause);
        return make_interrupted_result(std::move(interruption));
    };
    if (const auto validation = validate_listing(launch, progress_.container_handle); !validation)
        return abandon_iteration(validation.error());

    std::vector<Item> items;
    std::unordered_set<std::string_view> listed_handles;
    for (const DspaceStatus& status : launch.output.objects.front().statuses | std::views::drop(1)) {
        if (!listed_handles.insert(status.subject).second) continue;
        Item& item = items.emplace_back(find_or_add_item(status.subject));
        item.is_container = !is_item_in_listing(status);
        if (item.is_finished) items.pop_back();
    }
    if (items.size() > max_unfinished_items)
        return abandon_iteration(fmt::format("more than {} are unfinished", max_unfinished_items));
    progress_.items = std::move(items);
    return make_step_result();
}

void ItemIteration::apply_batch_object(const DspaceLaunch& launch, const DspaceObject& object) {
    const bool is_finished = launch.is_finished(object);
    const bool is_container = object.statuses.size() > 1 || find_or_add_item(object.name).is_container;
    if (is_finished || (is_container && launch.count_kept_statuses(object) > 0)) {
        JobResult own_result = launch.make_object_result(object);
        record_item(object.name, own_result.outcome.value(), std::move(own_result.reason),
                    std::move(own_result.output));
        record_contained_items(launch, object);
    } else if (!object.is_started || launch.command_result.is_stopped) {
        return;
    } else if (is_container && !object.statuses.empty()) {
        // The container's items run separately, and it would crash at the same item again.
        const DspaceStatus& own_status = object.statuses.front();
        const bool is_own_work_lost = own_status.outcome == Outcome::success;
        record_item(object.name, is_own_work_lost ? Outcome::error : own_status.outcome,
                    is_own_work_lost ? std::string(rolled_back_reason) : own_status.reason, own_status.text.to_string(),
                    true);
        record_contained_items(launch, object);
    } else if (launch.has_single_object()) {
        JobResult crash_result = launch.make_crash_result();
        find_or_add_item(object.name).is_suspect = true;
        record_item(object.name, Outcome::error, std::move(crash_result.reason), std::move(crash_result.output));
    } else if (launch.is_suspect(object)) {
        find_or_add_item(object.name).is_suspect = true;
    } else {
        progress_.batch_limit = halve_batch_size(launch.output.started_count);
    }
}

JobResult ItemIteration::apply_batch(const DspaceLaunch& launch) {
    for (const DspaceObject& object : launch.output.objects) apply_batch_object(launch, object);
    if (launch.has_exited_cleanly()) {
        const size_t doubled_limit = size_t{2} * progress_.batch_limit;
        progress_.batch_limit = doubled_limit < get_default_batch_size() ? static_cast<uint32_t>(doubled_limit) : 0;
    }
    return make_step_result();
}

JobResult ItemIteration::make_step_result() {
    std::vector<Item>& items = progress_.items;
    std::erase_if(items, [](const Item& item) { return item.is_finished; });
    if (items.empty()) return make_final_result();
    if (!std::ranges::all_of(items, &Item::is_deferred)) return store_progress();

    StringList handles;
    for (Item& item : items) {
        item.is_deferred = false;
        if (handles.size() < max_named_items) handles.push_back(item.handle);
    }
    result_.outcome = Outcome::error;
    result_.reason = fmt::format("{} of {} ended in an error: {}", items.size(),
                                 format_count(progress_.finished_count + items.size(), "item", "items"),
                                 format_handles(handles, items.size()));
    result_.output = failure_output_.to_string();
    return store_progress();
}

JobResult ItemIteration::make_final_result() {
    const Outcome own_outcome = progress_.container_outcome;
    if (own_outcome == Outcome::fail || own_outcome == Outcome::error) {
        // Even an error is final, because another attempt on the container would repeat all its items.
        result_.outcome = Outcome::fail;
        result_.reason =
            progress_.container_reason + (progress_.failed_count > 0 ? "; " : "") + describe_failed_items();
    } else if (progress_.failed_count > 0) {
        result_.outcome = Outcome::fail;
        result_.reason = describe_failed_items();
        result_.has_only_item_failures = true;
    } else {
        result_.outcome = progress_.success_count > 0 ? Outcome::success : own_outcome;
        result_.reason = result_.outcome == Outcome::success ? "" : progress_.container_reason;
    }
    result_.output = (result_.outcome == Outcome::fail ? failure_output_ : success_output_).to_string();
    result_.item_progress = "";
    return std::move(result_);
}

JobResult ItemIteration::make_interrupted_result(ItemProgress::Interruption interruption) {
    result_.outcome = interruption.outcome;
    result_.reason = interruption.reason + (progress_.failed_count > 0 ? "; " : "") + describe_failed_items();
    result_.output = std::move(interruption.output);
    result_.batch_limit = interruption.outcome == Outcome::fail ? 0 : 1;
    result_.item_progress = "";
    return std::move(result_);
}

JobResult ItemIteration::store_progress() {
    result_.batch_limit = 1;
    result_.item_progress = encode_item_progress(progress_);
    return std::move(result_);
}

std::string ItemIteration::describe_failed_items() const {
    if (progress_.failed_count == 0) return "";
    return fmt::format("{} of {} failed: {}", progress_.failed_count,
                       format_count(progress_.finished_count, "item", "items"),
                       format_handles(progress_.failed_handles, progress_.failed_count));
}

}  // namespace ctq::worker
