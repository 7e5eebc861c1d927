#include "store/postgres/barriers.hpp"

#include <algorithm>
#include <set>

#include "coordination/lock_holder.hpp"
#include "store/postgres/session.hpp"

namespace ctq::postgres {
namespace {

/// A row of `ctq.holds`. `lock_id` and `expires_at` distinguish it from a later row with the same key, so that a
/// deletion never removes a barrier that was acquired or extended after the row was read.
struct BarrierRow {
    Barrier barrier;
    int64_t key_hash = 0;
    int64_t lock_id = 0;
    Time expires_at;
};

LockHolder decode_barrier_holder(const BarrierKey& key, int64_t key_hash, std::string_view encoded_holder) {
    try {
        return RecordReader(encoded_holder).read_holder();
    } catch (const CorruptionError& error) {
        throw error.add_location(fmt::format("ctq.holds (barrier {}, key {})", quote(key.name), key_hash));
    }
}

std::vector<BarrierRow> parse_barrier_rows(QueryResult query_result) {
    std::vector<BarrierRow> rows;
    for (const auto& [key_hash, encoded_key, encoded_holder, expires_at, lock_id, is_liveness_lock_held, now] :
         Rows<int64_t, std::string_view, std::string_view, Time, int64_t, bool, Time>(std::move(query_result))) {
        BarrierKey key = decode_barrier_key(encoded_key);
        LockHolder holder = decode_barrier_holder(key, key_hash, encoded_holder);
        if (holder.is_process_scoped) holder.expires_at = to_optional_time(expires_at);
        const HolderState state = evaluate_holder_state(holder, now, is_liveness_lock_held);
        rows.push_back({{std::move(key), std::move(holder), state}, key_hash, lock_id, expires_at});
    }
    return rows;
}

/// Returns a negative id. It denotes no advisory lock, but distinguishes a row from later ones with the same key.
int64_t generate_detached_lock_id() {
    return -static_cast<int64_t>(os::generate_random_number() >> 1) - 1;
}

/// Guards rows of `ctq.holds`. A positive `lock_id` is the liveness lock of a process-scoped barrier. A negative one
/// identifies the rows that `extend_until` adds for a session's claims.
class PostgresBarrierGuard final : public BarrierGuard {
public:
    PostgresBarrierGuard(Database& database, ByteaArray encoded_keys, LockHolder holder, int64_t lock_id)
        : database_(database), encoded_keys_(std::move(encoded_keys)), holder_(std::move(holder)), lock_id_(lock_id) {}
    PostgresBarrierGuard(const PostgresBarrierGuard&) = delete;
    PostgresBarrierGuard& operator=(const PostgresBarrierGuard&) = delete;
    ~PostgresBarrierGuard() override {
        try {
            if (lock_id_ < 0) return;
            // A row that was extended past the current time is kept, and expires by itself.
            database_.execute(sql::delete_barriers, {get_key_hashes(), lock_id_, database_.now()});
            database_.release_liveness_lock(lock_id_);
        } catch (const std::exception& error) {
            database_.options().warn(error.what());
        }
    }

    /// A worker's commands inherit no descriptor, because the watchdog terminates them when the worker dies.
    int get_liveness_fd() const override {
        return holder_.kind == HolderKind::worker ? -1 : database_.get_keep_alive_descriptor();
    }

    void extend_until(std::optional<Time> expires_at) override {
        if (!expires_at && lock_id_ < 0) {
            database_.execute(sql::delete_barriers, {get_key_hashes(), lock_id_, infinite_future});
        } else {
            database_.execute(sql::upsert_barriers, {get_key_hashes(), encoded_keys_, expires_at.value_or(Time()),
                                                     encode_record(holder_), lock_id_, lock_id_});
        }
    }

    void retain_keys(std::span<const std::string_view> retained_keys) override {
        Int64Array released_hashes;
        for (const std::string& encoded_key : encoded_keys_) {
            if (!std::ranges::contains(retained_keys, encoded_key)) released_hashes.push_back(hash_key(encoded_key));
        }
        database_.execute(sql::delete_barriers, {released_hashes, lock_id_, infinite_future});
        encoded_keys_ = {retained_keys.begin(), retained_keys.end()};
    }

    void detach_from_process(const LockHolder& holder) override {
        database_.execute(sql::upsert_barriers, {get_key_hashes(), encoded_keys_, holder.expires_at.value_or(Time()),
                                                 encode_record(holder), generate_detached_lock_id(), lock_id_});
    }

private:
    Int64Array get_key_hashes() const {
        Int64Array hashes;
        for (const std::string& encoded_key : encoded_keys_) hashes.push_back(hash_key(encoded_key));
        return hashes;
    }

    Database& database_;
    ByteaArray encoded_keys_;
    LockHolder holder_;
    int64_t lock_id_;
};

/// Returns the barrier that is held on `key`, after deleting an expired one. Only an object can be held by a claim.
std::optional<Barrier> find_barrier(Database& database, const BarrierKey& key) {
    std::vector<Barrier> barriers = delete_expired_barriers(database, {hash_key(encode_barrier_key(key))});
    if (key.kind != BarrierKey::Kind::object) return barriers.empty() ? std::nullopt : std::optional(barriers.front());
    barriers = list_barriers(database);
    const auto match = std::ranges::find_if(barriers, [&](const Barrier& barrier) { return barrier.key == key; });
    return match == barriers.end() ? std::nullopt : std::optional(*match);
}

/// Returns null if the journal is corrupt, with one warning for each queue. `ctq.is_claimed` still bars its objects.
const Journal* load_journal_or_warn(Database& database, int64_t queue_id) {
    try {
        return &database.load_journal(queue_id);
    } catch (const CorruptionError& error) {
        if (database.reported_corrupt_queues.insert(queue_id).second) database.options().warn(error.what());
        return nullptr;
    }
}

/// Deletes the ended barriers in a random sample. One call for each new key keeps their share of the table small, at a
/// cost that does not depend on the number of barriers.
void sweep_ended_barriers(Database& database) {
    constexpr int sample_size = 32;
    try {
        for (const BarrierRow& row : parse_barrier_rows(
                 database.execute(sql::select_barrier_sample, {os::generate_random_number(), sample_size}))) {
            if (has_ended(row.barrier.state))
                database.execute(sql::delete_unlocked_barrier, {row.key_hash, row.lock_id, row.expires_at});
        }
    } catch (const CorruptionError& error) {
        database.options().warn(error.what());
    }
}

}  // namespace

std::vector<Barrier> list_barriers(Database& database, int64_t excluded_queue_id) {
    std::vector<Barrier> barriers;
    if (!database.has_schema()) return barriers;
    std::map<int64_t, LockHolder> workers;
    std::set<int64_t> queue_ids;
    for (SessionRow& session : list_sessions(database)) {
        // A worker, which excludes its own queue, must wait for an expired session's claims until it is reaped.
        if (!session.is_alive && excluded_queue_id == 0) continue;
        if (session.queue_id != excluded_queue_id) queue_ids.insert(session.queue_id);
        workers[session.id] = std::move(session.worker);
    }
    for (const int64_t queue_id : queue_ids) {
        const Journal* journal = load_journal_or_warn(database, queue_id);
        if (journal == nullptr) continue;
        for (const auto& [entry_id, claim_info] : journal->claims()) {
            const auto worker = workers.find(claim_info.session_id);
            if (worker == workers.end()) continue;
            barriers.push_back({{claim_info.object}, worker->second, HolderState::running});
            if (const JobState* job_state = journal->find_job_state(entry_id))
                barriers.back().holder.acquired_at = job_state->running_since.value_or(worker->second.acquired_at);
        }
    }
    const auto claim_count = static_cast<ptrdiff_t>(barriers.size());
    for (BarrierRow& row : parse_barrier_rows(database.execute(sql::select_barriers))) {
        // An extended claim is both in the journal and in `ctq.holds`; list it once.
        const auto has_same_key = [&](const Barrier& claim) { return claim.key == row.barrier.key; };
        const bool is_claim = row.lock_id < 0 && row.barrier.holder.is_process_scoped &&
                              std::any_of(barriers.begin(), barriers.begin() + claim_count, has_same_key);
        if (!is_claim && !has_ended(row.barrier.state)) barriers.push_back(std::move(row.barrier));
    }
    return barriers;
}

std::vector<Barrier> delete_expired_barriers(Database& database, const Int64Array& key_hashes) {
    reap_expired_sessions(database);
    std::vector<Barrier> barriers;
    auto rows = parse_barrier_rows(database.execute(sql::select_barriers_by_key, {key_hashes}));
    for (BarrierRow& row : rows) {
        if (has_ended(row.barrier.state)) {
            database.execute(sql::delete_barriers, {Int64Array{row.key_hash}, row.lock_id, row.expires_at});
        } else {
            barriers.push_back(std::move(row.barrier));
        }
    }
    return barriers;
}

std::unique_ptr<BarrierGuard> acquire_barrier(Database& database, const BarrierKey& key, const LockHolder& holder) {
    database.create_schema();
    const bool is_object = key.kind == BarrierKey::Kind::object;
    if (is_object && may_have_lost_claims(database)) {
        wait_for_expired_sessions(database);
        if (may_have_lost_claims(database))
            throw_error(ErrorKind::held, "cannot enter barrier {} yet: {}", quote(key.name), lost_claims_reason);
    }
    // A slot's key is reused, so its rows do not accumulate.
    if (key.kind != BarrierKey::Kind::slot) sweep_ended_barriers(database);
    const std::string encoded_key = encode_barrier_key(key);
    const int64_t lock_id = holder.is_process_scoped ? database.acquire_liveness_lock() : generate_detached_lock_id();
    auto guard = holder.is_process_scoped
                     ? std::make_unique<PostgresBarrierGuard>(database, ByteaArray{encoded_key}, holder, lock_id)
                     : nullptr;
    // If the insert fails and no holder is found, the barrier has just ended, or it is the claim of an expired session
    // or in a corrupt journal. `find_barrier` reaps an expired session within a lease, so retry for that long.
    const auto deadline = os::SteadyClock::now() + database.timings().session_lease + 1s;
    Duration retry_delay = 1ms;
    while (database
               .execute(sql::insert_barrier, {hash_key(encoded_key), holder.expires_at.value_or(Time()), encoded_key,
                                              encode_record(holder), lock_id, is_object})
               .affected_row_count() == 0) {
        if (const auto existing_barrier = find_barrier(database, key))
            throw make_barrier_held_error(*existing_barrier, database.now());
        if (os::SteadyClock::now() > deadline)
            throw_error(ErrorKind::held, "barrier {} is held by a claim in a queue that is locked or corrupt",
                        quote(key.name));
        os::sleep_for(retry_delay);
        retry_delay = std::min<Duration>(2 * retry_delay, 100ms);
    }
    return guard;
}

bool release_barrier(Database& database, const BarrierKey& key) {
    const auto existing_barrier = database.has_schema() ? find_barrier(database, key) : std::nullopt;
    if (!existing_barrier) return false;
    if (is_running(existing_barrier->state)) throw make_barrier_held_error(*existing_barrier, database.now());
    for (const BarrierRow& row : parse_barrier_rows(
             database.execute(sql::select_barriers_by_key, {Int64Array{hash_key(encode_barrier_key(key))}}))) {
        if (!is_running(row.barrier.state))
            database.execute(sql::delete_barriers, {Int64Array{row.key_hash}, row.lock_id, infinite_future});
    }
    return true;
}

std::unique_ptr<BarrierGuard> make_claim_guard(Database& database, int64_t session_id, const LockHolder& worker,
                                               std::span<const Job> jobs) {
    ByteaArray objects;
    objects.reserve(jobs.size());
    for (const Job& job : jobs) objects.emplace_back(job.entry().object());
    return std::make_unique<PostgresBarrierGuard>(database, std::move(objects), worker, -session_id - 1);
}

}  // namespace ctq::postgres
