#include "store/files/history_log.hpp"

#include <utility>

#include "history/retention.hpp"
#include "history/segment_loader.hpp"
#include "store/files/history_files.hpp"
#include "util/text.hpp"

namespace ctq::files {

void HistoryLog::begin_action() {
    if (!action_mutex_) action_mutex_.emplace(queue_.state().lock_history(std::move(lock_file_)));
}

void HistoryLog::append_events(std::string_view events) {
    if (events.empty()) return;
    if (!action_mutex_) {
        HistoryMutexGuard history_mutex = queue_.state().lock_history(std::move(lock_file_));
        append_to_log(history_mutex, events);
        lock_file_ = history_mutex.release_file();
        return;
    }
    // The first events go to the log. That changes its size, so that another writer that has it open looks for the last
    // log again, even if this process is killed while it replaces the log.
    constexpr uint64_t min_bulk_bytes = uint64_t{256} * 1024;
    if (!bulk_segment_ && action_bytes_ >= min_bulk_bytes) begin_bulk_segments();
    action_bytes_ += events.size();
    if (bulk_segment_) return append_to_bulk_segment(events);
    append_to_log(*action_mutex_, events);
}

bool HistoryLog::is_log_current() const {
    if (!log_) return false;
    // Logs are sealed in order, so if this one is not the last, it is deleted or the next one exists.
    const os::FileStatus status = log_.get_status();
    return status.link_count > 0 && status.size == end_.offset &&
           !directory_->get_status(get_log_file_name(end_.segment + 1));
}

void HistoryLog::open_last_log(const HistoryMutexGuard& history_mutex) {
    sync_log();
    log_ = {};
    is_head_saved_ = true;
    directory_ = queue_.state().create_subdirectory(history_directory_name);
    const auto storage = open_history(queue_.reopen_read_only());
    if (!read_history_head(queue_.state())) history::migrate_legacy_segments(*storage);
    const auto warn = [&](const history::IntegrityProblem& problem) {
        queue_.options().warn(fmt::format("segment {} of the history of {} {}; new events are recorded after it",
                                          problem.segment, quote(queue_.name()), problem.description));
    };
    history::SegmentLoader loader(*storage, warn);
    end_ = loader.find_append_point();
    if (end_.offset == 0) {
        // The head comes first, so that a log without a head always means a loss.
        directory_->sync();
        save_history_head(history_mutex, queue_.state(), end_);
        log_ = create_log(history_mutex, *directory_, end_.segment, end_.position);
        end_.offset = history::make_log_header(end_.position).size();
    } else {
        log_ = directory_->open_file(get_log_file_name(end_.segment), os::OpenMode::write);
        if (!log_)
            throw_error(ErrorKind::io, "cannot append to the history in {}: its last log was deleted; retry",
                        directory_->path());
        if (log_.size() > end_.offset) log_.truncate(end_.offset);
        // The process that created the log, or that appended after the head, may have been killed before its sync.
        is_log_synced_ = false;
        is_name_synced_ =
            loader.index().head && loader.index().head->segment == end_.segment && loader.index().head->offset > 0;
    }
    if (!loader.index().unsealed.empty()) start_sealing();
}

void HistoryLog::start_next_log(const HistoryMutexGuard& history_mutex) {
    sync_log();
    log_ = create_log(history_mutex, directory_.value(), end_.segment + 1, end_.position);
    end_ = {end_.segment + 1, history::make_log_header(end_.position).size(), end_.position};
    is_head_saved_ = false;
}

void HistoryLog::append_to_log(const HistoryMutexGuard& history_mutex, std::string_view events) {
    if (!is_log_current()) open_last_log(history_mutex);
    if (end_.offset >= HistoryStorage::max_log_bytes) {
        start_next_log(history_mutex);
        start_sealing();
    }
    const std::string commit_line = history::make_commit_line(events);
    std::string commit;
    commit.reserve(events.size() + commit_line.size());
    commit.append(events).append(commit_line);
    is_log_synced_ = is_head_saved_ = false;
    // If this fails after a partial write, the log's size differs from `end_`, and the next append cuts the log back.
    log_.write_at(end_.offset, commit);
    // Large commits soon fill the log, and the sync before the next log then need not wait for all of them.
    constexpr size_t min_writeback_bytes = size_t{64} * 1024;
    if (commit.size() >= min_writeback_bytes) log_.start_writeback(end_.offset, commit.size());
    end_.offset += commit.size();
    history::advance_chain(end_.position, events);
}

void HistoryLog::sync_log() {
    if (!is_log_synced_ && log_) log_.sync();
    is_log_synced_ = true;
    if (!is_name_synced_) directory_.value().sync();
    is_name_synced_ = true;
}

void HistoryLog::sync() {
    if (bulk_segment_) {
        if (bulk_segment_->end != bulk_segment_->start) submit_bulk_segment();
        bulk_segment_.reset();
        for (const auto& result : std::exchange(bulk_results_, {})) result.get();
    }
    finish_sealing();
    sync_log();
    try {
        if (!is_head_saved_) begin_action();
    } catch (const MutexBusyError&) {
        // The events are durable, and the mutex's holder or the next call moves the head.
        return;
    }
    // A log that was unlinked has been sealed, or belongs to a history that was replaced.
    if (!is_head_saved_ && (!log_ || log_.get_status().link_count > 0))
        save_history_head(action_mutex_.value(), queue_.state(), end_);
    is_head_saved_ = true;
    action_bytes_ = 0;
    if (action_mutex_) lock_file_ = action_mutex_->release_file();
    action_mutex_.reset();
}

void HistoryLog::close_log(uint64_t number) {
    begin_action();
    open_last_log(*action_mutex_);
    if (end_.segment == number) start_next_log(*action_mutex_);
    sync();
}

void HistoryLog::seal_log_early() {
    constexpr uint64_t min_log_bytes = uint64_t{16} * 1024;
    // A large action writes sealed segments anyway.
    if (action_mutex_) return;
    {
        const HistoryMutexGuard history_mutex = queue_.state().lock_history();
        if (!is_log_current()) open_last_log(history_mutex);
        if (end_.offset < min_log_bytes) return;
        start_next_log(history_mutex);
    }
    start_sealing();
    sync();
}

void HistoryLog::start_sealing() {
    finish_sealing();
    sealing_result_ = std::async([storage = open_history(queue_.reopen_read_only())]() -> std::string {
        try {
            history::seal_closed_logs(*storage);
            return "";
        } catch (const std::exception& error) {
            return fmt::format("{}; that part of the history stays uncompressed for now", error.what());
        }
    });
}

void HistoryLog::finish_sealing() {
    if (const std::string warning = sealing_result_.valid() ? sealing_result_.get() : ""; !warning.empty())
        queue_.options().warn(warning);
}

void HistoryLog::begin_bulk_segments() {
    finish_sealing();
    // The log is sealed while it is still the last segment, which is safe only under the mutex.
    bulk_max_time_ = history::seal_log(*open_history(queue_.reopen_read_only()), end_.segment);
    log_ = {};
    end_ = {end_.segment + 1, 0, end_.position};
    bulk_segment_.emplace(end_.position);
}

void HistoryLog::append_to_bulk_segment(std::string_view events) {
    // A second call with a slightly larger size would double the buffer.
    if (bulk_segment_->text.capacity() < HistoryStorage::max_log_bytes)
        bulk_segment_->text.reserve(HistoryStorage::max_log_bytes + 2 * events.size());
    bulk_segment_->append_commit(events);
    if (bulk_segment_->text.size() >= HistoryStorage::max_log_bytes) submit_bulk_segment();
}

void HistoryLog::submit_bulk_segment() {
    constexpr size_t max_pending_segments = 3;
    if (bulk_results_.size() >= max_pending_segments) {
        bulk_results_.front().get();
        bulk_results_.pop_front();
    }
    const uint64_t number = end_.segment;
    end_ = {number + 1, 0, bulk_segment_->end};
    auto seal_and_store = [number, segment = std::exchange(*bulk_segment_, history::SegmentText(end_.position)),
                           max_time = bulk_max_time_, storage = open_history(queue_.reopen_read_only()),
                           previous =
                               bulk_results_.empty() ? std::shared_future<void>() : bulk_results_.back()]() mutable {
        // These are released when the thread ends, and not only with its result.
        const auto previous_result = std::move(previous);
        const std::string sealed_segment = history::seal_segment(history::SegmentText(std::move(segment)), max_time);
        // Segments appear in order, so that a crash or an error leaves no hole.
        if (previous_result.valid()) previous_result.get();
        storage->replace_segment(number, sealed_segment);
    };
    bulk_results_.push_back(std::async(std::move(seal_and_store)).share());
}

void close_last_log(const QueueDirectory& queue, uint64_t number) {
    QueueDirectory writable_queue = queue.reopen_for_writing();
    writable_queue.disable_blocking();
    HistoryLog(writable_queue).close_log(number);
}

}  // namespace ctq::files
