#include "store/postgres/session.hpp"

#include <algorithm>
#include <utility>

#include "coordination/lock_holder.hpp"
#include "os/identity.hpp"
#include "store/postgres/corruption.hpp"
#include "store/postgres/entry_chunks.hpp"
#include "store/postgres/tickets.hpp"
#include "util/duration.hpp"

namespace ctq::postgres {
namespace {

/// Returns records that undo `begin_attempt` for the entries that `session_id` was running.
std::string make_refund_records(const Journal& journal, int64_t session_id) {
    // The jobs of a batch have the same start time and `batch_limit`.
    std::map<std::pair<Time, uint32_t>, std::vector<Job>> batches;
    for (const auto& [entry_id, claim_info] : journal.claims()) {
        const JobState* state = journal.find_job_state(entry_id);
        if (claim_info.session_id != session_id || state == nullptr || !state->running_since) continue;
        batches[{*state->running_since, state->batch_limit}].emplace_back(Entry(), *state,
                                                                          static_cast<uint64_t>(entry_id));
    }
    std::string records;
    for (auto& [batch_key, jobs] : batches) {
        std::ranges::sort(jobs, {}, &Job::id);
        const bool is_batch = jobs.size() > 1 && batch_key.second > 0;
        for (Job& job : jobs) {
            job.state.running_since.reset();
            if (is_batch) {
                job.state.batch_limit = 0;
            } else if (job.state.attempt_count > 0) {
                --job.state.attempt_count;
            }
        }
        append_progress_records(records, jobs, true);
    }
    return records;
}

/// An entry may have caused a reboot that also restarted the server, so its attempt must count.
bool has_rebooted_since(const LockHolder& worker) {
    const auto current_process = os::identify_current_process();
    return worker.owner && current_process && worker.owner->machine == current_process->machine &&
           worker.owner->boot != current_process->boot;
}

bool is_current_process(const LockHolder& worker) {
    return worker.owner && worker.owner->pid == os::get_pid() && os::is_alive(*worker.owner) == true;
}

/// Appends the journal row that releases the claims of `session`. The transaction must hold the queue's lock.
void release_claims(Database& database, const SessionRow& session) {
    std::string records = make_session_end_record(session.id);
    Journal journal(session.queue_id);
    try {
        journal.replay_new_rows(database);
    } catch (const CorruptionError&) {
        // The queue's own readers report the corruption. Its session must not bar objects in other queues for ever.
        database.execute(sql::append_to_corrupt_journal, {session.queue_id, records});
        return;
    }
    if (session.is_interrupted && !has_rebooted_since(session.worker))
        records.insert(0, make_refund_records(journal, session.id));
    journal.apply_records(records);
    journal.append_row(database, {records});
}

/// Returns false if another transaction holds a lock that this needs, or if `session` was renewed or deleted after it
/// was read.
bool try_reap_session(Database& database, const SessionRow& session) {
    try {
        Transaction transaction(database);
        if (!QueueLock::try_acquire(database, session.queue_id) ||
            database.execute(sql::delete_session, {session.id, session.expires_at}).row_count() == 0)
            return false;
        release_claims(database, session);
        database.notify_watchers(session.queue_id);
        transaction.commit();
        return true;
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::contention) throw;
        return false;
    }
}

/// Returns a lower bound on the time since the last renewal of `session`, which must have been read before this call.
Duration observe_lease(Database& database, const SessionRow& session) {
    const auto now = os::SteadyClock::now();
    const LeaseObservation latest{session.expires_at, now - session.unrenewed_for};
    LeaseObservation& observation = database.lease_observations.try_emplace(session.id, latest).first->second;
    if (observation.expires_at != latest.expires_at || observation.unrenewed_since > latest.unrenewed_since)
        observation = latest;
    const auto unrenewed_for = std::chrono::floor<Duration>(now - observation.unrenewed_since);
    // The stored time lets processes that each run for less than a lease add up their observations.
    if (!session.is_alive && unrenewed_for >= session.unrenewed_for + 200ms)
        database.execute(sql::raise_unrenewed_time, {session.id, session.expires_at, unrenewed_for.count()});
    return unrenewed_for;
}

void renew_session(Database& database, int64_t session_id) {
    // The renewal becomes visible after `requested_at`, so a deadline that is computed from it is never too late.
    const auto requested_at = os::SteadyClock::now();
    if (database.execute(sql::renew_session, {session_id}).affected_row_count() == 0) {
        throw_error(ErrorKind::unavailable,
                    "session {} expired: its lease ({}) was not renewed, and its claims were released", session_id,
                    format_duration(database.timings().session_lease));
    }
    database.session_renewal_times[session_id] = requested_at;
}

}  // namespace

std::vector<SessionRow> list_sessions(Database& database, int64_t verified_queue_id) {
    std::vector<SessionRow> sessions;
    if (!database.has_schema()) return sessions;
    for (const auto& [id, queue_id, encoded_holder, expires_at, is_alive, lease, unrenewed_for, is_interrupted] :
         database.select_rows<int64_t, int64_t, std::string_view, Time, bool, int64_t, int64_t, bool>(
             sql::select_sessions)) {
        LockHolder worker{.kind = HolderKind::worker, .description = "unknown", .is_process_scoped = true};
        try {
            worker = RecordReader(encoded_holder).read_holder();
        } catch (const CorruptionError& error) {
            if (queue_id == verified_queue_id)
                throw error.add_location(describe_row_location(database, "ctq.sessions", queue_id, id));
        }
        sessions.push_back({id, queue_id, std::move(worker), expires_at, is_alive, Duration(lease),
                            Duration(unrenewed_for), is_interrupted});
    }
    return sessions;
}

std::vector<SessionRow> reap_expired_sessions(Database& database) {
    std::vector<SessionRow> remaining_sessions;
    std::set<int64_t> remaining_ids;
    for (SessionRow& session : list_sessions(database)) {
        // A worker that has reconnected finds its earlier sessions, and proves that it did not die in them.
        if (!session.is_interrupted && !database.session_renewal_times.contains(session.id) &&
            is_current_process(session.worker))
            session.is_interrupted =
                database.execute(sql::mark_session_interrupted, {session.id}).affected_row_count() > 0;
        if (observe_lease(database, session) >= session.lease && try_reap_session(database, session)) continue;
        remaining_ids.insert(session.id);
        remaining_sessions.push_back(std::move(session));
    }
    std::erase_if(database.lease_observations, [&](const auto& item) { return !remaining_ids.contains(item.first); });
    return remaining_sessions;
}

void wait_for_expired_sessions(Database& database, int64_t queue_id) {
    constexpr Duration check_interval = 50ms;
    const auto started_at = os::SteadyClock::now();
    // A session outlasts this timeout only if its queue is locked.
    const auto is_awaited = [&](const SessionRow& session) {
        return !session.is_alive && (queue_id == 0 || session.queue_id == queue_id) &&
               os::SteadyClock::now() < started_at + session.lease + 1s;
    };
    while (std::ranges::any_of(reap_expired_sessions(database), is_awaited)) os::sleep_for(check_interval);
}

void prepare_exclusive_read(Database& database, const std::string& queue_name) {
    const int64_t queue_id = database.get_likely_queue_id(queue_name);
    if (queue_id == 0) return;
    const PrefetchScope scope(database);
    database.prefetch_result(sql::select_sessions);
    assign_entry_ids(database, queue_id);
    wait_for_expired_sessions(database, queue_id);
}

bool has_disconnected_claimant(Database& database, const Journal& journal) {
    reap_expired_sessions(database);
    std::set<int64_t> session_ids;
    for (const auto& [entry_id, claim_info] : journal.claims()) session_ids.insert(claim_info.session_id);
    return std::ranges::any_of(session_ids, [&](int64_t session_id) {
        return !database.select_value<bool>(sql::is_session_connected, {session_id});
    });
}

bool may_have_lost_claims(Database& database) {
    return database.select_value<bool>(sql::has_sessions_from_before_crash) ||
           (database.get_generation_age() < database.timings().session_lease &&
            database.select_value<bool>(sql::has_workers_of_other_generation));
}

std::unique_ptr<Session> Session::open(Database& database, const std::string& queue_name, int64_t queue_id,
                                       const LockHolder& worker) {
    database.synchronize_clock();
    if (!std::exchange(database.has_generation_lock, true)) database.execute(sql::acquire_generation_lock);
    Transaction transaction(database);
    const auto lock = QueueLock::try_acquire(database, queue_id);
    if (!lock || database.find_queue(queue_name).id != queue_id) return nullptr;
    if (const auto ticket = find_live_ticket(database, *lock))
        throw make_queue_held_error(queue_name, *ticket, database.now());
    auto session = std::make_unique<Session>(database, database.acquire_liveness_lock());
    const auto requested_at = os::SteadyClock::now();
    database.defer_statement(sql::insert_session, {session->id(), queue_id, encode_record(worker),
                                                   database.timings().session_lease.count()});
    transaction.commit();
    database.session_renewal_times[session->id()] = requested_at;
    return session;
}

Time Session::get_renewal_time() const {
    const auto renew_at = database_.session_renewal_times.at(id_) + database_.timings().get_renewal_interval();
    return database_.now() + std::chrono::ceil<Duration>(renew_at - os::SteadyClock::now());
}

void Session::renew_lease() {
    renew_session(database_, id_);
}

void Session::renew_due_sessions() {
    const auto due_before = os::SteadyClock::now() - database_.timings().get_renewal_interval();
    for (const auto& [session_id, renewed_at] : database_.session_renewal_times) {
        if (renewed_at <= due_before) renew_session(database_, session_id);
    }
}

void Session::close(int64_t queue_id) {
    constexpr int64_t any_expiry = -1;
    Transaction transaction(database_, Transaction::non_blocking);
    database_.defer_statement(sql::check_generation);
    database_.defer_statement(sql::save_history_head, {queue_id, false});
    database_.defer_statement(sql::delete_session, {id_, any_expiry});
    database_.notify_watchers(queue_id);
    transaction.commit();
    database_.release_liveness_lock(id_);
}

}  // namespace ctq::postgres
