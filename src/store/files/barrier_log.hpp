#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "os/process_table.hpp"
#include "store/files/shared_log.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::files {

/// The barriers of a store directory, stored as a `SharedLog` in its `.ctq` that each process replays into memory.
///
/// One `enter` record acquires a barrier on many keys, and one kernel lock is the liveness lock for all of them, so a
/// batch of 1,000 objects costs as many system calls as one object. Concurrency is optimistic: a record contains the
/// offset up to which its writer had replayed the log. The record is ignored if one of its keys was acquired between
/// that offset and the record itself. All readers reach the same decision, and the writer retries.
class BarrierLog {
public:
    /// Identifies a barrier. It is also the offset of the byte that the barrier's liveness lock locks, and is always
    /// odd.
    using Token = uint64_t;

    /// Does no I/O until first use. The log is reopened if `directory` is replaced.
    BarrierLog(std::string directory, WarningHandler warn) : directory_(std::move(directory)), warn_(std::move(warn)) {}

    struct Conflict {
        /// Index into the `keys` argument of `acquire_barriers`.
        size_t key_index = 0;
        Token token = 0;
        Barrier barrier;
    };
    struct AcquireResult {
        /// Null unless the holder is process-scoped and at least one key was acquired. Must not outlive the
        /// `BarrierLog`.
        std::unique_ptr<BarrierGuard> guard;
        /// Sorted by `key_index`.
        std::vector<Conflict> conflicts;
    };
    /// Acquires one barrier for `holder` on all of `keys` that are free, and returns a conflict for each other key.
    /// `keys` are in their stored encoding. `find_known_barrier` may return a barrier that the caller has just found
    /// live, which avoids a second liveness check.
    AcquireResult acquire_barriers(std::span<const std::string_view> keys, const LockHolder& holder,
                                   const std::function<const Barrier*(Token)>& find_known_barrier = nullptr);
    /// Durably releases the barrier on the encoded `key`. Returns false if there is none, and throws if its holder is a
    /// running process.
    bool release_barrier(const std::string& key);
    /// Returns the barrier `token`, which conflicted with `key`, if it is still live.
    std::optional<Barrier> recheck_barrier(Token token, const BarrierKey& key);
    /// Returns one element for each key of each live barrier. Requires only read access.
    std::vector<Barrier> list_barriers() const;

private:
    class ProcessBarrierGuard;

    struct Record {
        LockHolder holder;
        /// The encoded keys, each terminated by a newline.
        std::string keys;
        /// Session id of the command that runs under the barrier, or 0, and its start time in clock ticks since boot.
        int64_t session = 0;
        int64_t start_ticks = 0;
    };
    /// The token and log offset of an `enter` record that took effect.
    struct LogPosition {
        Token token = 0;
        uint64_t offset = 0;
    };

    /// The lock file of a persistent command's released barrier, cached for the next barrier, which is usually for the
    /// same process.
    struct CachedLockFile {
        os::File lock_file;
        /// The released barrier, whose `exit` record is deferred. Other processes need that record only after this one
        /// has died.
        Token released_token = 0;
        int64_t start_ticks = 0;
    };

    void open_log(StateDirectory state_directory, os::OpenMode mode);
    /// Replays new records, or opens the log if it is not open or its directory was replaced.
    void refresh_log();
    void rotate_log_if_needed();
    void apply_record(std::string_view line, uint64_t offset);
    /// Applies the `enter` record at `position`, unless one of its keys was acquired at or after `replayed_offset`.
    void apply_enter_record(LogPosition position, Record record, uint64_t replayed_offset);
    Token generate_token();
    /// Appends `record`, and repeats that after a rotation, so `record` must be idempotent.
    void write_record(const std::string& record, bool is_durable);
    static std::string format_barrier_records(Token token, const Record& record);
    /// Drops ended barriers from `records_`, and returns the records of the live ones.
    std::string make_checkpoint();
    /// `processes` must not have been loaded before the latest replay, or it could lack the barrier's command.
    HolderState get_holder_state(Token token, os::ProcessTable& processes) const;
    std::optional<Barrier> find_live_barrier(Token token, std::string_view key, os::ProcessTable& processes);

    std::string directory_;
    WarningHandler warn_;
    std::optional<SharedLog> log_;
    /// True on a network file system. Other machines can prove neither a process's death nor a command's end, so every
    /// barrier names its process and ends with an `exit` record.
    bool is_shared_by_machines_ = false;
    /// The log is rotated when it exceeds 2 * `checkpoint_bytes_` + `slack_bytes_`.
    uint64_t checkpoint_bytes_ = 0;
    uint64_t slack_bytes_ = uint64_t{32} * 1024;
    uint64_t max_record_bytes_ = 0;
    std::unordered_map<Token, Record> records_;
    /// Maps each key to the index in `positions_` of its latest barrier, which may have ended.
    std::optional<StringHashMap> position_index_by_key_{std::in_place};
    std::vector<LogPosition> positions_;
    std::unordered_map<Token, ProcessBarrierGuard*> own_guards_;
    /// Keyed by the session id of the persistent command.
    std::map<int64_t, CachedLockFile> cached_files_;
    Time refreshed_at_;
    std::optional<std::mt19937_64> token_generator_;
};

}  // namespace ctq::files
