#include "report/event_printer.hpp"

#include "entry/escape.hpp"
#include "util/duration.hpp"

namespace ctq::report {

EventPrinter::EventPrinter(Format format, const Sink& sink) : format_(format), sink_(sink), json_(sink), csv_(sink) {
    if (format == Format::csv)
        csv_.write_header(
            "time,queue,user,ticket,tasks,object,task,outcome,attempt,seconds,server,reason,account,output,"
            "sequence,started_at,host,program,command_digest,run_id,kill_request_id,original_sequence,"
            "cancel_sequence,comment");
}

void EventPrinter::print_event(std::string_view queue, const Event& event) {
    if (format_ == Format::csv) return print_csv_row(queue, event);
    if (format_ == Format::json) {
        return json_.write_line([&] {
            json_.write_event_fields(event);
            json_.write_field("queue", queue);
        });
    }
    RecordWriter fields;
    write_shared_fields(fields << event.original_sequence, event);
    if (fields.get_encoded_fields() != summary_fields_) {
        summary_fields_ = fields.get_encoded_fields();
        summary_ = escape_control_characters(format_event_summary(event));
    }
    line_.assign(format_timestamp(event.time)).append("  ");
    if (format_ == Format::text_with_queue) line_.append(escape_control_characters(queue)).append("  ");
    line_.append(event.has_entry() ? event.entry.object() : "-").append("  ").append(summary_).push_back('\n');
    sink_(line_);
}

void EventPrinter::print_csv_row(std::string_view queue, const Event& event) {
    csv_ << event.time << queue;
    if (event.has_entry()) {
        csv_ << event.entry.user() << event.entry.ticket_field() << event.entry.tasks()
             << unescape_object(event.entry.object());
    } else {
        csv_ << ""
             << ""
             << ""
             << "";
    }
    csv_ << event.task << to_string(event.outcome) << event.attempt << event.run_time << event.server << event.reason
         << event.account << event.output;
    csv_ << event.sequence << event.started_at.value_or(epoch) << event.host << event.program << event.command_digest
         << format_id(event.run_id) << format_id(event.kill_request_id);
    for (const uint64_t sequence : {event.original_sequence, event.cancel_sequence}) {
        if (sequence == 0) {
            csv_ << "";
        } else {
            csv_ << sequence;
        }
    }
    csv_ << event.comment;
    csv_.end_row();
}

}  // namespace ctq::report
