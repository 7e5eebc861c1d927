#include "worker/retraction_recorder.hpp"

#include <array>

#include "history/event.hpp"
#include "history/event_log.hpp"
#include "history/later_work.hpp"
#include "history/retraction.hpp"
#include "os/spool.hpp"
#include "util/text.hpp"

namespace ctq::worker {
namespace {

/// Returns true if `answer` did not put its entry on the failed list.
bool is_accepted_as_done(const UnconfirmedAnswer& answer) {
    return answer.outcome == Outcome::success || answer.outcome == Outcome::skip;
}

/// Adds to `spool` each entry of `retraction` whose repetition could undo no work that has followed it.
void spool_repeatable_entries(QueueInspector& store, const Retraction& retraction, const TaskEffects& effects,
                              const WarningHandler& warn, os::Spool& spool) {
    const auto make_request = [](const UnconfirmedAnswer& answer) {
        return history::PastRequest{.line = answer.entry_line, .time = answer.started_at};
    };
    history::LaterWorkIndex later_work(store, effects, retraction.queue);
    for (const UnconfirmedAnswer& answer : retraction.answers) later_work.add_request(make_request(answer));
    later_work.load_work(warn);
    for (const UnconfirmedAnswer& answer : retraction.answers) {
        if (!later_work.find_superseding_work(make_request(answer))) spool.add_line(answer.entry_line);
    }
}

}  // namespace

void RetractionRecorder::add_retractions(std::vector<Retraction> retractions) {
    for (Retraction& retraction : retractions) pending_.push_back(std::move(retraction));
}

StringList RetractionRecorder::record_pending(const TaskEffects& effects) {
    StringList changed_queues;
    if (pending_.empty() || store_.now() < retry_at_) return changed_queues;
    for (auto retraction = pending_.begin(); retraction != pending_.end();) {
        try {
            // The history must have a success before its retraction.
            if (queues_.flush_queue(retraction->queue)) {
                record_retraction(*retraction, effects);
                changed_queues.push_back(retraction->queue);
                retraction = pending_.erase(retraction);
                continue;
            }
        } catch (const Error& error) {
            if (error.kind() == ErrorKind::unavailable) throw;
            if (retry_at_ == infinite_past) warn_(error.what());
            retry_at_ = store_.now() + 1s;
        }
        ++retraction;
    }
    if (pending_.empty()) retry_at_ = infinite_past;
    return changed_queues;
}

void RetractionRecorder::record_remaining(const TaskEffects& effects) {
    for (; !pending_.empty(); pending_.erase(pending_.begin())) record_retraction(pending_.front(), effects);
}

void RetractionRecorder::warn_of_unrecorded() const {
    for (const Retraction& retraction : pending_) {
        for (const UnconfirmedAnswer& answer : retraction.answers) {
            warn_(
                fmt::format("queue {}: cannot record that a surplus answer may have shifted the outcome of {}; "
                            "enqueue it again",
                            quote(retraction.queue), answer.entry_line));
        }
    }
}

void RetractionRecorder::record_retraction(const Retraction& retraction, const TaskEffects& effects) {
    os::Spool spool;
    spool_repeatable_entries(store_, retraction, effects, warn_, spool);

    std::vector<Event> events;
    const Time now = store_.now();
    for (const UnconfirmedAnswer& answer : retraction.answers) {
        if (!is_accepted_as_done(answer)) continue;
        events.push_back(
            {.time = now,
             .entry = Entry(answer.entry_line),
             .task = retraction.task,
             .outcome = Outcome::error,
             .entry_state = EntryState::failed,
             .reason = answer.outcome == Outcome::success ? retracted_success_reason : retracted_skip_reason});
    }
    const auto append_failures = [&](const Source& list, const Sink& write_list, const Sink& write_history) {
        std::array<char, 16384> buffer;
        while (const size_t byte_count = list(buffer)) write_list({buffer.data(), byte_count});
        EncodedEvents encoded_events;
        EventEncoder encoder(encoded_events.history);
        for (const Event& event : events) {
            encoder.append_event(event);
            append_event_record(encoded_events.failed, event);
        }
        if (!events.empty()) {
            write_list(encoded_events.failed);
            write_history(encoded_events.history);
        }
        return spool.make_payload();
    };
    store_.rewrite_list(retraction.queue, SideList::failed, append_failures);

    warn_(fmt::format(
        "queue {}: a process of task {} gave a surplus answer, so its earlier answers for {} are void, and {} will run "
        "again. Each entry now gets its own process, unless the task answers CODE<TAB>OBJECT",
        quote(retraction.queue), quote(retraction.task), format_entry_count(retraction.answers.size()),
        spool.line_count()));
    for (const Event& event : events) on_event_(retraction.queue, event);
}

}  // namespace ctq::worker
