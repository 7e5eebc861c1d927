#include "history/audit_event_writer.hpp"

#include <utility>

#include "os/system.hpp"
#include "util/duration.hpp"

namespace ctq {

std::optional<std::string>& get_action_comment() {
    static std::optional<std::string> comment;
    return comment;
}

AuditEventWriter::AuditEventWriter(AuditAction action, Sink out)
    : action_(std::move(action)), account_(os::get_account_name()), out_(std::move(out)) {}

Event AuditEventWriter::make_event(const Entry& entry) const {
    Event event{.time = action_.time,
                .entry = entry,
                .outcome = action_.outcome,
                .entry_state = EntryState::pending,
                .reason = action_.reason,
                .account = account_,
                .comment = get_action_comment() ? std::string_view(*get_action_comment()) : "",
                .detail = action_.detail,
                .history_lengths = history_lengths_};
    if (action_.outcome == Outcome::released) event.entry_state = EntryState::finished;
    if (action_.outcome == Outcome::cancelled) event.entry_state = EntryState::dropped;
    return event;
}

void AuditEventWriter::track_order(const TaskEffects& effects, std::string history_lengths) {
    order_tracker_.emplace(effects);
    history_lengths_ = std::move(history_lengths);
}

void AuditEventWriter::add_retained(const ScannedEntry& scanned) {
    if (order_tracker_ && !scanned.is_delayed) order_tracker_->add_retained(scanned);
}

void AuditEventWriter::add_event(const Event& event) {
    encoder_.append_event(event);
    header_preceding_entries_.reset();
    flush_if_full();
}

void AuditEventWriter::add_entry(const Entry& entry, std::string_view preceding_entries) {
    if (header_preceding_entries_ == preceding_entries && !entry.line().empty()) {
        encoder_.append_entry(entry.line());
        return flush_if_full();
    }
    Event event = make_event(entry);
    event.preceding_entries = preceding_entries;
    add_event(event);
    header_preceding_entries_ = preceding_entries;
}

void AuditEventWriter::record_action(const Entry& entry) {
    add_entry(entry, "");
}

void AuditEventWriter::record_action(const ScannedEntry& scanned) {
    if (!scanned.is_delayed)
        return add_entry(scanned.entry, order_tracker_ ? order_tracker_->encode_preceding_entries(scanned.entry) : "");
    Event event = make_event(scanned.entry);
    event.due_at = scanned.job_state->retry_at;
    const std::string reason = "it was delayed until " + format_timestamp(event.due_at.value());
    event.reason = reason;
    add_event(event);
}

void AuditEventWriter::add_undo(const Entry& entry, uint64_t cancel_sequence) {
    Event event = make_event(entry);
    event.cancel_sequence = cancel_sequence;
    add_event(event);
}

void AuditEventWriter::add_duplicate(const Entry& entry, uint64_t distance) {
    encoder_.append_duplicate(entry.line(), distance);
    flush_if_full();
}

void AuditEventWriter::add_running(const Entry& entry) {
    Event event = make_event(entry);
    event.entry_state = EntryState::pending;
    event.reason = "its running command may finish";
    add_event(event);
}

void AuditEventWriter::flush_if_full() {
    constexpr size_t max_buffered_bytes = size_t{256} * 1024;
    if (events_.size() >= max_buffered_bytes) flush();
}

void AuditEventWriter::flush() {
    if (!events_.empty()) out_(events_);
    events_.clear();
}

}  // namespace ctq
