#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <concepts>
#include <optional>
#include <string_view>

#include "ctq/bytes.hpp"
#include "ctq/job.hpp"

namespace ctq::report {

/// Writes JSON Lines. Bytes that are not valid UTF-8 become U+FFFD.
class JsonWriter {
public:
    explicit JsonWriter(Sink sink) : sink_(std::move(sink)) {}

    /// Writes one line with an object whose members `write_members()` writes.
    template <class MemberWriter>
    void write_line(MemberWriter write_members) {
        buffer_.Clear();
        writer_.Reset(buffer_);
        write_object(write_members);
        buffer_.Put('\n');
        sink_({buffer_.GetString(), buffer_.GetSize()});
    }

    JsonWriter& write_key(std::string_view name);
    template <class Value>
    void write_field(std::string_view name, const Value& value) {
        write_key(name).write_value(value);
    }

    template <class MemberWriter>
    void write_object(MemberWriter write_members) {
        writer_.StartObject();
        write_members();
        writer_.EndObject();
    }
    /// Writes an array with one object for each of `items`, whose members `write_members(item)` writes.
    template <class Items, class MemberWriter>
    void write_object_array(const Items& items, MemberWriter write_members) {
        writer_.StartArray();
        for (const auto& item : items) write_object([&] { write_members(item); });
        writer_.EndArray();
    }

    void write_value(std::string_view text);
    void write_value(std::nullptr_t) { writer_.Null(); }
    /// Writes `time` as ISO 8601, or null if it is `epoch` or `infinite_future`.
    void write_value(Time time);
    /// Writes `duration` in seconds.
    void write_value(std::chrono::microseconds duration) {
        writer_.Double(static_cast<double>(duration.count()) / 1e6);
    }
    template <class Number>
        requires std::is_arithmetic_v<Number>
    void write_value(Number number) {
        if constexpr (std::same_as<Number, bool>) {
            writer_.Bool(number);
        } else if constexpr (std::integral<Number>) {
            writer_.Int64(static_cast<int64_t>(number));
        } else {
            writer_.Double(number);
        }
    }
    template <class Value>
    void write_value(const std::optional<Value>& value) {
        if (value) {
            write_value(*value);
        } else {
            write_value(nullptr);
        }
    }

    /// Writes `user`, `ticket`, `tasks` and `object`, and `hex` with the line's bytes if they are not valid UTF-8.
    void write_entry_fields(const Entry& entry);
    void write_event_fields(const Event& event);
    /// Writes the field `hex` with the bytes of `text` if they are not valid UTF-8.
    void write_hex_if_not_utf8(std::string_view text);

private:
    void write_utf8_string(std::string_view text);

    Sink sink_;
    rapidjson::StringBuffer buffer_;
    rapidjson::Writer<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace ctq::report
