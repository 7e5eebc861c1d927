#include "coordination/circuit_breaker_state.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "os/system.hpp"
#include "util/duration.hpp"
#include "util/hash.hpp"
#include "util/record.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

constexpr size_t max_failed_entry_hashes = 1000;
constexpr int max_breaker_update_attempts = 10;

// The other keys in `KeySpace::errors` contain '|', which no task name does.
constexpr const char* resume_token_key = "|resumed";

std::string make_suspects_key(const std::string& task) {
    return task + "|suspects";
}

std::string encode_breaker_state(const CircuitBreakerState& state) {
    if (state.consecutive_errors == 0) return "";
    RecordWriter record;
    record << state.consecutive_errors << state.paused_at << state.probe_count << state.probe_at;
    for (const uint64_t hash : state.failed_entry_hashes) record << hash;
    std::string encoded_state;
    record.append_to(encoded_state);
    return encoded_state;
}

CircuitBreakerState decode_breaker_state(const std::string& task, std::string_view encoded_state) {
    if (encoded_state.empty()) return {};
    try {
        RecordReader record(encoded_state);
        CircuitBreakerState state{record.read_number(), record.read_optional_time(), record.read_number<uint32_t>(),
                                  record.read_time()};
        while (!record.is_at_end()) state.failed_entry_hashes.push_back(record.read_number());
        return state;
    } catch (const CorruptionError& error) {
        throw error.add_location(fmt::format("the circuit breaker state of task {}", quote(task)));
    }
}

}  // namespace

bool CircuitBreakerState::has_failed(const Entry& entry) const {
    return std::ranges::contains(failed_entry_hashes, hash_bytes(entry.line()));
}

void CircuitBreakerState::record_failed_entry(const Entry& entry) {
    const uint64_t hash = hash_bytes(entry.line());
    std::erase(failed_entry_hashes, hash);
    failed_entry_hashes.push_back(hash);
    if (failed_entry_hashes.size() > max_failed_entry_hashes) failed_entry_hashes.erase(failed_entry_hashes.begin());
}

void CircuitBreakerState::schedule_probe(Time now, Duration backoff) {
    const Duration initial_delay = backoff > 0ms ? backoff : 1s;
    const Duration max_delay = std::max<Duration>(initial_delay, 1h);
    probe_at = now + std::min(initial_delay * (int64_t{1} << std::min(probe_count, 20U)), max_delay);
}

std::string CircuitBreakerState::describe_pause(std::string_view task, Time now) const {
    return fmt::format("task {} has been paused for {}, after {} in a row; {}", quote(task),
                       format_duration(now - paused_at.value()), format_count(consecutive_errors, "error", "errors"),
                       probe_at > now ? "one entry will be tried in " + format_duration(probe_at - now)
                                      : "a worker may try one entry now");
}

CircuitBreakerState CircuitBreakerStore::read_state(const std::string& task) const {
    return decode_breaker_state(task, shared_state_.read_value(KeySpace::errors, task));
}

std::optional<CircuitBreakerState> CircuitBreakerStore::update_state(
    const std::string& task, const std::function<void(CircuitBreakerState&)>& update) {
    for (int attempt = 0; attempt < max_breaker_update_attempts; ++attempt) {
        const std::string old_value = shared_state_.read_value(KeySpace::errors, task);
        CircuitBreakerState state = decode_breaker_state(task, old_value);
        update(state);
        const std::string new_value = encode_breaker_state(state);
        if (new_value == old_value || shared_state_.compare_and_swap(KeySpace::errors, task, old_value, new_value))
            return state;
    }
    return std::nullopt;
}

bool CircuitBreakerStore::reset_state(const std::string& task) {
    return update_state(task, [](CircuitBreakerState& state) { state = {}; }).has_value();
}

std::map<std::string, CircuitBreakerState, std::less<>> CircuitBreakerStore::list_paused_tasks() const {
    std::map<std::string, CircuitBreakerState, std::less<>> paused_tasks;
    for (const auto& [task, encoded_state] : shared_state_.read_all_values(KeySpace::errors)) {
        if (task.contains('|')) continue;
        if (CircuitBreakerState state = decode_breaker_state(task, encoded_state); state.is_paused())
            paused_tasks[task] = std::move(state);
    }
    return paused_tasks;
}

std::set<uint64_t> CircuitBreakerStore::read_suspect_entries(const std::string& task) const {
    std::set<uint64_t> entry_hashes;
    for (const std::string& token : split(shared_state_.read_value(KeySpace::errors, make_suspects_key(task)), ' ')) {
        if (const auto hash = parse_number<uint64_t>(token)) entry_hashes.insert(*hash);
    }
    return entry_hashes;
}

void CircuitBreakerStore::write_suspect_entries(const std::string& task, const std::vector<uint64_t>& entry_hashes) {
    const std::string key = make_suspects_key(task);
    shared_state_.compare_and_swap(KeySpace::errors, key, shared_state_.read_value(KeySpace::errors, key),
                                   fmt::format("{}", fmt::join(entry_hashes, " ")));
}

std::string CircuitBreakerStore::read_resume_token() const {
    return shared_state_.read_value(KeySpace::errors, resume_token_key);
}

void CircuitBreakerStore::record_resume() {
    shared_state_.compare_and_swap(KeySpace::errors, resume_token_key, read_resume_token(),
                                   std::to_string(os::generate_random_number()));
}

}  // namespace ctq
