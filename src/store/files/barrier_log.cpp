#include "store/files/barrier_log.hpp"

#include <cassert>

#include "coordination/lock_holder.hpp"
#include "os/file_system.hpp"
#include "os/identity.hpp"
#include "os/process_table.hpp"
#include "os/system.hpp"
#include "util/record.hpp"

namespace ctq::files {

class BarrierLog::ProcessBarrierGuard final : public BarrierGuard {
public:
    /// Acquires the liveness lock for `token`. If it reuses a cached lock file, it appends to `records` the `command`
    /// record and the previous barrier's deferred `exit` record, which the caller writes with its `enter` record.
    ProcessBarrierGuard(BarrierLog& barrier_log, Token token, std::string& records)
        : barrier_log_(barrier_log), token_(token) {
        auto cache_entry = barrier_log_.cached_files_.empty()
                               ? decltype(cached_files_)::node_type()
                               : barrier_log_.cached_files_.extract(barrier_log_.cached_files_.begin());
        if (cache_entry) {
            session_ = cache_entry.key();
            start_ticks_ = cache_entry.mapped().start_ticks;
            append_record(records, "command", token_, session_, start_ticks_);
            append_record(records, "exit", cache_entry.mapped().released_token);
        }
        acquire_liveness_lock(cache_entry ? std::move(cache_entry.mapped().lock_file) : os::File());
        barrier_log_.own_guards_[token_] = this;
    }
    ProcessBarrierGuard(const ProcessBarrierGuard&) = delete;
    ProcessBarrierGuard& operator=(const ProcessBarrierGuard&) = delete;
    ~ProcessBarrierGuard() override {
        barrier_log_.own_guards_.erase(token_);
        if (is_detached_) return;
        barrier_log_.records_.erase(token_);
        if (is_persistent_ && !barrier_log_.is_shared_by_machines_ && !barrier_log_.cached_files_.contains(session_) &&
            barrier_log_.cached_files_.size() < max_cached_files) {
            barrier_log_.cached_files_[session_] = {liveness_lock_->release_file(), token_, start_ticks_};
            return;
        }
        try {
            // Without an `exit` record, a daemon left in the command's session would keep the barrier live after this
            // process has exited.
            if (session_ != 0 || barrier_log_.is_shared_by_machines_)
                barrier_log_.write_record(encode_record("exit", token_), false);
        } catch (const std::exception& error) {
            barrier_log_.warn_(error.what());
        }
    }

    void acquire_liveness_lock(os::File cached_file = {}) {
        liveness_lock_.emplace(barrier_log_.log_->directory().acquire_liveness_lock(token_, std::move(cached_file)));
    }
    int get_liveness_fd() const override { return liveness_lock_->descriptor(); }

    void extend_until(std::optional<Time> until) override {
        barrier_log_.write_record(encode_record("until", token_, until), false);
        is_detached_ = until.has_value();
    }

    void record_command_session(int64_t session, bool is_persistent) override {
        // A lock file that an earlier command has inherited must not be reused for another barrier.
        is_persistent_ = is_persistent && !is_inherited_;
        is_inherited_ |= !is_persistent;
        if (std::exchange(session_, session) == session) return;
        start_ticks_ = os::get_boot_ticks();
        barrier_log_.write_record(encode_record("command", token_, session_, start_ticks_), false);
    }

    /// Enters a new barrier on `retained_keys`. That one record also ends this barrier, as their previous one.
    void retain_keys(std::span<const std::string_view> retained_keys) override {
        const auto match = barrier_log_.records_.find(token_);
        if (match == barrier_log_.records_.end() || !match->second.holder.is_process_scoped) return;
        Record record = match->second;
        record.keys.clear();
        for (const std::string_view key : retained_keys) record.keys.append(key).push_back('\n');
        const Token new_token = barrier_log_.generate_token();
        KernelLock new_lock = barrier_log_.log_->directory().acquire_liveness_lock(new_token);
        barrier_log_.write_record(format_barrier_records(new_token, record), false);
        liveness_lock_.emplace(std::move(new_lock));
        barrier_log_.own_guards_.erase(std::exchange(token_, new_token));
        barrier_log_.own_guards_[token_] = this;
    }

    void detach_from_process(const LockHolder& holder) override {
        barrier_log_.write_record(encode_record("holder", token_, holder), false);
        is_detached_ = true;
    }

private:
    static constexpr size_t max_cached_files = 8;

    BarrierLog& barrier_log_;
    Token token_;
    std::optional<KernelLock> liveness_lock_;
    int64_t session_ = 0;
    int64_t start_ticks_ = 0;
    bool is_persistent_ = false;
    bool is_inherited_ = false;
    bool is_detached_ = false;
};

void BarrierLog::open_log(StateDirectory state_directory, os::OpenMode mode) {
    const auto reset_state = [this] {
        records_.clear();
        position_index_by_key_.emplace();
        positions_.clear();
    };
    is_shared_by_machines_ = os::is_on_network_file_system(state_directory.file());
    log_.emplace(std::move(state_directory), "barriers", mode,
                 SharedLog::Callbacks{reset_state,
                                      [this](std::string_view line, uint64_t offset) { apply_record(line, offset); },
                                      [this] { return make_checkpoint(); }});
    log_->replay_new_records();
}

void BarrierLog::refresh_log() {
    refreshed_at_ = os::now();
    if (log_ && log_->directory().is_current()) {
        log_->replay_new_records();
        if (log_->is_file_current()) return;
    }
    const auto root = os::Directory::open(directory_);
    if (!root) throw_error(ErrorKind::not_found, "cannot open the barrier log: {} does not exist", directory_);
    // The barriers that this process holds must be acquired again in the log that replaced the old one.
    std::string own_records;
    for (const auto& [token, record] : records_)
        own_records += own_guards_.contains(token) ? format_barrier_records(token, record) : "";
    open_log(StateDirectory::open_or_create(*root, warn_), os::OpenMode::append);
    cached_files_.clear();
    for (const auto& [token, guard] : own_guards_) {
        // The lock is still held if only the log was replaced, and acquiring it again would block for ever.
        if (!log_->directory().is_byte_locked(token)) guard->acquire_liveness_lock();
    }
    if (!own_records.empty()) write_record(own_records, false);
}

void BarrierLog::rotate_log_if_needed() {
    if (log_->replayed_offset() <= 2 * checkpoint_bytes_ + slack_bytes_) return;
    // Rotation costs syncs, so the slack is raised if the disk has free space, and scales with the largest record.
    const uint64_t max_slack_bytes = std::max(uint64_t{512} * 1024, 32 * max_record_bytes_);
    if (slack_bytes_ < max_slack_bytes && log_->directory().file().get_free_bytes() > 64 * max_slack_bytes) {
        slack_bytes_ = max_slack_bytes;
        return;
    }
    checkpoint_bytes_ = make_checkpoint().size();
    if (2 * checkpoint_bytes_ < log_->replayed_offset()) log_->rotate_log();
}

void BarrierLog::apply_record(std::string_view line, uint64_t offset) {
    try {
        RecordReader record(line);
        const std::string kind = record.read_text();
        const auto token = static_cast<Token>(record.read_number<int64_t>());
        if (kind == "enter") {
            Record new_record{record.read_holder(), record.read_text()};
            return apply_enter_record({token, offset}, std::move(new_record),
                                      record.is_at_end() ? offset : record.read_number());
        }
        const auto iterator = records_.find(token);
        if (iterator == records_.end()) return;
        if (kind == "until") {
            iterator->second.holder.expires_at = record.read_optional_time();
        } else if (kind == "holder") {
            iterator->second.holder = record.read_holder();
        } else if (kind == "command") {
            iterator->second.session = record.read_number<int64_t>();
            iterator->second.start_ticks = record.read_number<int64_t>();
        } else if (kind == "exit") {
            records_.erase(iterator);
        }
    } catch (const CorruptionError& error) {
        warn_(fmt::format("corrupt record in the barrier log in {} at offset {}: {}; a barrier may be missing",
                          log_->directory().path(), offset, error.cause()));
    }
}

void BarrierLog::apply_enter_record(LogPosition position, Record record, uint64_t replayed_offset) {
    assert(positions_.empty() || positions_.back().offset < position.offset);
    const bool was_raced = !positions_.empty() && positions_.back().offset >= replayed_offset;
    for (std::string_view keys = record.keys; was_raced && !keys.empty();) {
        const uint32_t* latest_index = position_index_by_key_->find(consume_token(keys, '\n'));
        if (latest_index != nullptr && positions_[*latest_index].offset >= replayed_offset) return;
    }
    const auto position_index = static_cast<uint32_t>(positions_.size());
    positions_.push_back(position);
    for (std::string_view keys = record.keys; !keys.empty();) {
        const std::string_view key = consume_token(keys, '\n');
        const auto [latest_index, is_inserted] =
            position_index_by_key_->emplace(key, StringHashMap::get_fingerprint(key), position_index);
        // The writer of this record saw that the key's previous barrier had ended. Not every process can verify that
        // itself, so all readers accept it.
        if (!is_inserted) records_.erase(positions_[std::exchange(*latest_index, position_index)].token);
    }
    records_[position.token] = std::move(record);
}

BarrierLog::Token BarrierLog::generate_token() {
    if (!token_generator_) token_generator_.emplace(os::generate_random_number());
    return (*token_generator_)() >> 2 | 1;
}

void BarrierLog::write_record(const std::string& record, bool is_durable) {
    while (!log_->append_record(record, is_durable)) {
    }
}

std::string BarrierLog::format_barrier_records(Token token, const Record& record) {
    std::string text = encode_record("enter", token, record.holder, record.keys);
    if (record.session != 0) append_record(text, "command", token, record.session, record.start_ticks);
    return text;
}

std::string BarrierLog::make_checkpoint() {
    os::ProcessTable processes;
    std::erase_if(records_, [&](const auto& item) { return has_ended(get_holder_state(item.first, processes)); });
    std::string text;
    for (const auto& [token, record] : records_) text += format_barrier_records(token, record);
    return text;
}

HolderState BarrierLog::get_holder_state(Token token, os::ProcessTable& processes) const {
    const Record& record = records_.at(token);
    const LockHolder& holder = record.holder;
    if (own_guards_.contains(token)) return HolderState::running;
    // The command may have closed the inherited lock descriptor, so its session is checked once the holder is dead.
    // A killed holder loses its locks before it has finished exiting.
    const auto is_command_alive = [&] {
        return record.session != 0 && holder.owner && os::is_local(*holder.owner) &&
               !os::is_holding_locks(*holder.owner) &&
               !processes.find_tree({record.session, record.start_ticks}).empty();
    };
    const bool is_held = holder.is_process_scoped && (log_->directory().is_byte_locked(token) || is_command_alive());
    const HolderState state = evaluate_holder_state(holder, os::now(), is_held);
    // The absence of a lock proves nothing about another machine: its lock may be invisible or have been revoked.
    const bool is_unverifiable = holder.is_process_scoped && is_shared_by_machines_ && holder.owner &&
                                 !holder.expires_at && os::is_on_other_machine(*holder.owner);
    return state == HolderState::dead && is_unverifiable ? HolderState::ownerless : state;
}

std::optional<Barrier> BarrierLog::find_live_barrier(Token token, std::string_view key, os::ProcessTable& processes) {
    if (!records_.contains(token)) return std::nullopt;
    const HolderState state = get_holder_state(token, processes);
    if (!has_ended(state)) return Barrier{decode_barrier_key(key), records_.at(token).holder, state};
    records_.erase(token);
    return std::nullopt;
}

BarrierLog::AcquireResult BarrierLog::acquire_barriers(std::span<const std::string_view> keys, const LockHolder& holder,
                                                       const std::function<const Barrier*(Token)>& find_known_barrier) {
    // Stale state is safe, because the `enter` record carries the replayed offset. It can only report a conflict that
    // no longer exists, so a new conflict is confirmed after a refresh.
    for (bool is_fresh = std::chrono::abs(os::now() - refreshed_at_) > 5ms;; is_fresh = true) {
        if (is_fresh) refresh_log();
        rotate_log_if_needed();
        AcquireResult result;
        os::ProcessTable processes;
        bool has_new_conflict = false;
        std::string free_keys;
        for (const std::string_view key : keys)
            position_index_by_key_->prefetch_slot(StringHashMap::get_fingerprint(key));
        for (size_t i = 0; i < keys.size(); ++i) {
            const uint32_t* latest_index = position_index_by_key_->find(keys[i]);
            const Token other_token = latest_index == nullptr ? 0 : positions_[*latest_index].token;
            if (!result.conflicts.empty() && result.conflicts.back().token == other_token) {
                result.conflicts.push_back({i, other_token, result.conflicts.back().barrier});
            } else if (const Barrier* barrier =
                           other_token != 0 && find_known_barrier ? find_known_barrier(other_token) : nullptr) {
                result.conflicts.push_back({i, other_token, *barrier});
            } else if (auto live_barrier =
                           other_token == 0 ? std::nullopt : find_live_barrier(other_token, keys[i], processes)) {
                result.conflicts.push_back({i, other_token, std::move(*live_barrier)});
                has_new_conflict = true;
            } else {
                free_keys.append(keys[i]).push_back('\n');
            }
        }
        if (!is_fresh && has_new_conflict) continue;
        if (free_keys.empty()) return result;

        // The liveness lock is acquired before the record is appended. Otherwise a reader could replay the record and
        // evaluate the barrier as ended.
        const Token token = generate_token();
        std::optional<LockHolder> holder_with_owner;
        if (is_shared_by_machines_ && holder.is_process_scoped && !holder.owner)
            holder_with_owner.emplace(holder).owner = os::identify_current_process();
        std::string record = encode_record("enter", token, holder_with_owner ? *holder_with_owner : holder, free_keys,
                                           log_->replayed_offset());
        if (holder.is_process_scoped) result.guard = std::make_unique<ProcessBarrierGuard>(*this, token, record);
        max_record_bytes_ = std::max<uint64_t>(max_record_bytes_, record.size());
        log_->append_record(record, !holder.is_process_scoped);
        // The token is missing if the record lost a race or followed a seal; then retry with refreshed state.
        if (records_.contains(token)) return result;
    }
}

bool BarrierLog::release_barrier(const std::string& key) {
    refresh_log();
    const uint32_t* position_index = position_index_by_key_->find(key);
    if (position_index == nullptr) return false;
    const Token token = positions_[*position_index].token;
    os::ProcessTable processes;
    const auto live_barrier = find_live_barrier(token, key, processes);
    if (!live_barrier) return false;
    if (is_running(live_barrier->state)) throw make_barrier_held_error(*live_barrier, os::now());
    write_record(encode_record("exit", token), true);
    return true;
}

std::optional<Barrier> BarrierLog::recheck_barrier(Token token, const BarrierKey& key) {
    refresh_log();
    os::ProcessTable processes;
    return find_live_barrier(token, encode_barrier_key(key), processes);
}

std::vector<Barrier> BarrierLog::list_barriers() const {
    const auto root = os::Directory::open(directory_);
    auto state_directory = root ? StateDirectory::open(*root, warn_) : std::nullopt;
    if (!state_directory) return {};
    BarrierLog read_only_log(directory_, warn_);
    read_only_log.open_log(std::move(*state_directory), os::OpenMode::read);
    os::ProcessTable processes;
    std::vector<Barrier> live_barriers;
    for (const auto& [token, record] : read_only_log.records_) {
        const HolderState state = read_only_log.get_holder_state(token, processes);
        for (std::string_view keys = record.keys; !keys.empty() && !has_ended(state);)
            live_barriers.push_back({decode_barrier_key(consume_token(keys, '\n')), record.holder, state});
    }
    return live_barriers;
}

}  // namespace ctq::files
