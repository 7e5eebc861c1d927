#include "report/premis_writer.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "config/event_types.hpp"
#include "entry/task_list.hpp"
#include "history/event.hpp"
#include "util/duration.hpp"
#include "util/sha256.hpp"

namespace ctq::report {
namespace {

/// XML 1.0 cannot hold control characters, invalid UTF-8, U+FFFE or U+FFFF, so those are written as `\xNN`.
std::string escape_xml(std::string_view text) {
    std::string xml = escape_control_characters(text);
    for (const auto& [original, replacement] :
         {std::pair("&", "&amp;"), std::pair("<", "&lt;"), std::pair(">", "&gt;"),
          std::pair("\xef\xbf\xbe", R"(\xef\xbf\xbe)"), std::pair("\xef\xbf\xbf", R"(\xef\xbf\xbf)")}) {
        if (xml.contains(original)) boost::replace_all(xml, original, replacement);
    }
    return xml;
}

/// Returns the element `name` with its `nameType` and `nameValue` children, followed by the XML in `more_children`.
std::string format_identifier(std::string_view name, std::string_view type, std::string_view value,
                              std::string_view more_children = "") {
    return fmt::format("    <{0}>\n      <{0}Type>{1}</{0}Type>\n      <{0}Value>{2}</{0}Value>\n{3}    </{0}>\n", name,
                       type, escape_xml(value), more_children);
}

/// Returns a version 8 UUID that depends only on what the history stores, so that every export gives the same one.
std::string make_event_uuid(std::string_view queue, const Event& event, std::string_view task) {
    Digest digest = compute_sha256({encode_record(queue, event.sequence, event.time, event.entry.line(), task)});
    digest[6] = static_cast<unsigned char>((digest[6] & 0x0f) | 0x80);
    digest[8] = static_cast<unsigned char>((digest[8] & 0x3f) | 0x80);
    const std::string hex = format_digest(digest);
    return fmt::format("{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(12, 4), hex.substr(16, 4),
                       hex.substr(20, 12));
}

std::string format_outcome_note(std::string_view text) {
    if (text.empty()) return "";
    return fmt::format(
        "      <eventOutcomeDetail>\n        <eventOutcomeDetailNote>{}</eventOutcomeDetailNote>\n      "
        "</eventOutcomeDetail>\n",
        escape_xml(text));
}

}  // namespace

PremisWriter::PremisWriter(const Config& config, Sink sink) : config_(config), sink_(std::move(sink)) {
    sink_(R"(<?xml version="1.0" encoding="UTF-8"?>
<premis xmlns="http://www.loc.gov/premis/v3" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" version="3.0">
)");
}

void PremisWriter::write_object(std::string_view identifier_type, std::string_view identifier) {
    // ctq does not know whether an object is a file, and the schema would require a file's format.
    sink_(fmt::format("  <object xsi:type=\"intellectualEntity\">\n{}  </object>\n",
                      format_identifier("objectIdentifier", identifier_type, identifier)));
}

std::string_view PremisWriter::get_event_type(std::string_view task) const {
    const auto settings = config_.tasks.find(std::string(task));
    const bool is_configured = settings != config_.tasks.end() && settings->second.event_type;
    return is_configured ? std::string_view(*settings->second.event_type) : get_default_event_type(task);
}

std::string PremisWriter::link_agent(Agent agent, std::string_view role) {
    std::string link = format_identifier("linkingAgentIdentifier", agent.identifier_type, agent.identifier,
                                         fmt::format("      <linkingAgentRole>{}</linkingAgentRole>\n", role));
    agents_.insert(std::move(agent));
    return link;
}

std::string PremisWriter::format_event(std::string_view queue, const Event& event, std::string_view task) {
    std::string xml = "  <event>\n" + format_identifier("eventIdentifier", "UUID", make_event_uuid(queue, event, task));
    const std::string attempt = event.attempt == 0 ? "" : fmt::format(", attempt {}", event.attempt);
    const std::string detail = fmt::format("task {}{}; event {} of queue {}", task, attempt, event.sequence, queue);
    fmt::format_to(std::back_inserter(xml),
                   R"(    <eventType authorityURI="http://id.loc.gov/vocabulary/preservation/eventType">{}</eventType>
    <eventDateTime>{}</eventDateTime>
    <eventDetailInformation>
      <eventDetail>{}</eventDetail>
    </eventDetailInformation>
    <eventOutcomeInformation>
      <eventOutcome>{}</eventOutcome>
{}{}{}    </eventOutcomeInformation>
)",
                   get_event_type(task), format_timestamp(event.time), escape_xml(detail), to_string(event.outcome),
                   format_outcome_note(event.reason), format_outcome_note(event.output),
                   format_outcome_note(event.comment));
    if (!event.command_digest.empty())
        xml +=
            link_agent({"command SHA-256", std::string(event.command_digest), std::string(event.program), "software"},
                       "executing program");
    if (const std::string host(event.server.empty() ? event.host : event.server); !host.empty())
        xml += link_agent({"host", host, host, "hardware"}, "implementer");
    if (const std::string account(event.account); !account.empty())
        xml += link_agent({"account", account, account, "person"}, "implementer");
    return xml + format_identifier("linkingObjectIdentifier", "local", event.entry.object()) + "  </event>\n";
}

void PremisWriter::add_event(std::string_view queue, const Event& event) {
    if (!event.has_entry() || !event.has_run()) return;
    if (!objects_.contains(event.entry.object())) {
        objects_.insert(event.entry.object());
        write_object("local", event.entry.object());
    }
    // A release covers all tasks of its entry.
    for (const std::string_view task : split_task_list(event.task)) events_.append(format_event(queue, event, task));
}

void PremisWriter::finish_document(const StringList& queues) {
    for (const std::string& queue : objects_.empty() ? queues : StringList()) write_object("queue", queue);
    constexpr size_t chunk_bytes = size_t{256} * 1024;
    for (uint64_t offset = 0; offset < events_.size();) {
        const std::string chunk = events_.read(offset, chunk_bytes);
        sink_(chunk);
        offset += chunk.size();
    }
    for (const Agent& agent : agents_) {
        sink_(fmt::format("  <agent>\n{}    <agentName>{}</agentName>\n    <agentType>{}</agentType>\n  </agent>\n",
                          format_identifier("agentIdentifier", agent.identifier_type, agent.identifier),
                          escape_xml(agent.name), agent.type));
    }
    sink_("</premis>\n");
}

}  // namespace ctq::report
