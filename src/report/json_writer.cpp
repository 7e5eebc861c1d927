#include "report/json_writer.hpp"

#include <boost/algorithm/hex.hpp>

#include "entry/escape.hpp"
#include "entry/task_list.hpp"
#include "history/event.hpp"
#include "util/duration.hpp"
#include "util/text.hpp"

namespace ctq::report {

void JsonWriter::write_utf8_string(std::string_view text) {
    if (contains_byte_if(
            text, [](char character) { return is_control(character) || character == '"' || character == '\\'; })) {
        writer_.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
        return;
    }
    // Fast path for text that needs no escaping, which RapidJSON would copy byte by byte.
    writer_.RawValue("\"", 1, rapidjson::kStringType);
    *std::copy(text.begin(), text.end(), buffer_.Push(text.size() + 1)) = '"';
}

JsonWriter& JsonWriter::write_key(std::string_view name) {
    write_utf8_string(name);
    return *this;
}

void JsonWriter::write_value(std::string_view text) {
    if (text.empty()) return write_utf8_string("");
    if (is_utf8(text)) {
        write_utf8_string(text);
    } else {
        write_utf8_string(to_utf8(text));
    }
}

void JsonWriter::write_value(Time time) {
    if (time == epoch || time == infinite_future) {
        write_value(nullptr);
    } else {
        write_utf8_string(format_timestamp(time));
    }
}

void JsonWriter::write_hex_if_not_utf8(std::string_view text) {
    if (!is_utf8(text)) write_field("hex", boost::algorithm::hex_lower(std::string(text)));
}

void JsonWriter::write_entry_fields(const Entry& entry) {
    const bool is_valid_utf8 = is_utf8(entry.line());
    const auto write_text = [&](std::string_view field) {
        if (is_valid_utf8) {
            write_utf8_string(field);
        } else {
            write_value(field);
        }
    };
    write_key("user");
    write_text(entry.user());
    write_key("ticket");
    write_text(entry.ticket_field());
    write_key("tasks").writer_.StartArray();
    for (const std::string_view task : split_task_list(entry.tasks())) write_text(task);
    writer_.EndArray();
    write_key("object");
    if (has_escape_prefix(entry.object())) {
        write_value(unescape_object(entry.object()));
    } else {
        write_text(entry.object());
    }
    if (!is_valid_utf8) write_hex_if_not_utf8(entry.line());
}

void JsonWriter::write_event_fields(const Event& event) {
    const auto write_text_or_null = [this](std::string_view name, std::string_view text) {
        write_field(name, text.empty() ? std::nullopt : std::optional(text));
    };
    const auto write_sequence_or_null = [this](std::string_view name, uint64_t sequence) {
        write_field(name, sequence == 0 ? std::nullopt : std::optional(sequence));
    };
    write_field("time", event.time);
    if (event.has_entry()) {
        write_entry_fields(event.entry);
    } else {
        for (const char* name : {"user", "ticket", "tasks", "object"}) write_field(name, nullptr);
    }
    write_field("task", event.task);
    write_field("outcome", to_string(event.outcome));
    write_field("attempt", event.attempt);
    write_field("seconds", event.run_time);
    write_text_or_null("server", event.server);
    write_field("reason", event.reason);
    write_field("output", event.output);
    write_text_or_null("account", event.account);
    write_sequence_or_null("sequence", event.sequence);
    write_field("started_at", event.started_at);
    write_text_or_null("host", event.host);
    write_text_or_null("program", event.program);
    write_text_or_null("command_digest", event.command_digest);
    write_text_or_null("run_id", format_id(event.run_id));
    write_text_or_null("kill_request_id", format_id(event.kill_request_id));
    write_sequence_or_null("original_sequence", event.original_sequence);
    write_sequence_or_null("cancel_sequence", event.cancel_sequence);
    write_text_or_null("parent_object", event.parent_object);
    write_text_or_null("comment", event.comment);
}

}  // namespace ctq::report
