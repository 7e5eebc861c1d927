#include "report/incident_report.hpp"

#include <algorithm>
#include <utility>

#include "entry/escape.hpp"
#include "report/csv_writer.hpp"
#include "report/json_writer.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::report {

using history::Incident;

std::string describe_resolution(const Incident& incident) {
    using enum history::Resolution;
    const std::string retry_suffix = incident.resolved_by.empty() ? "" : " after a retry by " + incident.resolved_by;
    switch (incident.resolution) {
        case open: return "open" + retry_suffix;
        case retrying: return "retry by " + incident.resolved_by + " has not ended";
        case succeeded: return "succeeded" + retry_suffix;
        case inconclusive: return "finished without a verdict" + retry_suffix;
        case failed_again: return "failed again" + retry_suffix;
        case dismissed: return "dismissed by " + incident.resolved_by;
    }
    std::unreachable();
}

void print_text(const Sink& sink, std::span<const Incident> incidents) {
    EventParser parser;
    for (const Incident& incident : incidents) {
        const Event& failure = incident.parse_failure(parser);
        std::string text =
            fmt::format("{}  {}  {}  {}\n  {}", format_timestamp(failure.time), incident.queue, failure.entry.object(),
                        format_event_summary(failure), describe_resolution(incident));
        if (incident.resolved_at) text += " at " + format_timestamp(*incident.resolved_at);
        sink(escape_control_characters(text + '\n' + indent_lines(incident.comment, "  comment: ")));
    }
    const auto resolved_count = static_cast<size_t>(std::ranges::count_if(incidents, &Incident::is_resolved));
    sink(fmt::format("{}, {} unresolved\n", format_count(incidents.size(), "incident", "incidents"),
                     incidents.size() - resolved_count));
}

void print_json(const Sink& sink, std::span<const Incident> incidents) {
    JsonWriter json(sink);
    EventParser parser;
    const auto write_text_or_null = [&](std::string_view name, std::string_view text) {
        json.write_field(name, text.empty() ? std::nullopt : std::optional(text));
    };
    for (const Incident& incident : incidents) {
        const Event& failure = incident.parse_failure(parser);
        json.write_line([&] {
            json.write_field("time", failure.time);
            json.write_field("queue", incident.queue);
            json.write_entry_fields(failure.entry);
            json.write_field("task", failure.task);
            json.write_field("outcome", to_string(failure.outcome));
            write_text_or_null("reason", failure.reason);
            write_text_or_null("output", failure.output);
            write_text_or_null("account", failure.account);
            json.write_field("resolution", to_string(incident.resolution));
            json.write_field("resolved_at", incident.resolved_at);
            write_text_or_null("resolved_by", incident.resolved_by);
            write_text_or_null("comment", incident.comment);
        });
    }
}

void print_csv(const Sink& sink, std::span<const Incident> incidents) {
    CsvWriter csv(sink);
    EventParser parser;
    csv.write_header(
        "time,queue,user,ticket,tasks,object,task,outcome,reason,output,account,resolution,resolved_at,resolved_by,"
        "comment");
    for (const Incident& incident : incidents) {
        const Event& failure = incident.parse_failure(parser);
        const Entry& entry = failure.entry;
        csv << failure.time << incident.queue << entry.user() << entry.ticket_field() << entry.tasks()
            << unescape_object(entry.object()) << failure.task << to_string(failure.outcome) << failure.reason
            << failure.output << failure.account << to_string(incident.resolution)
            << incident.resolved_at.value_or(epoch) << incident.resolved_by << incident.comment;
        csv.end_row();
    }
}

}  // namespace ctq::report
