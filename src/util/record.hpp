#pragma once

#include <fmt/format.h>

#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ctq/error.hpp"
#include "ctq/holder.hpp"
#include "ctq/job.hpp"
#include "util/text.hpp"

// All of ctq's own state is made of records: a line of escaped fields, each followed by a tab, and then a checksum.

namespace ctq {

/// Builds one record.
class RecordWriter {
public:
    RecordWriter& operator<<(std::string_view text) {
        if (contains_byte_if(text, [](char c) { return c == '\\' || is_control(c); })) return append_escaped(text);
        return append_field(text);
    }
    template <std::integral Number>
    RecordWriter& operator<<(Number number) {
        const fmt::format_int digits(+number);
        return append_field({digits.data(), digits.size()});
    }
    RecordWriter& operator<<(Time time) { return *this << time.time_since_epoch().count(); }
    /// An unset time is stored as 0.
    RecordWriter& operator<<(std::optional<Time> time) { return *this << time.value_or(Time()); }
    RecordWriter& operator<<(const LockHolder& holder);
    RecordWriter& operator<<(const JobState& state);

    /// Returns the fields that were added so far, escaped and without a checksum.
    std::string_view get_encoded_fields() const { return {line_.data(), line_.size()}; }
    /// Adds fields that another writer has encoded.
    void append_encoded(std::string_view fields) { line_.append(fields); }

    void append_to(std::string& out);

private:
    RecordWriter& append_field(std::string_view text) {
        const size_t start = line_.size();
        line_.resize(start + text.size() + 1);
        *std::copy(text.begin(), text.end(), line_.data() + start) = '\t';
        return *this;
    }
    RecordWriter& append_escaped(std::string_view text);

    fmt::memory_buffer line_;
};

template <class... Fields>
void append_record(std::string& out, const Fields&... fields) {
    RecordWriter writer;
    (writer << ... << fields).append_to(out);
}

template <class... Fields>
std::string encode_record(const Fields&... fields) {
    std::string record;
    append_record(record, fields...);
    return record;
}

inline constexpr size_t checksum_digits = 8;

/// `line` is a valid record without its line feed.
inline std::string_view strip_checksum(std::string_view line) {
    return line.substr(0, line.size() - checksum_digits);
}

/// Reads the fields of one record, with or without its line feed. Throws `CorruptionError`.
class RecordReader {
public:
    explicit RecordReader(std::string_view line);
    /// For `fields` that were stored without a checksum, inside a container whose own checksum has been verified.
    static RecordReader from_verified_fields(std::string_view fields) {
        RecordReader reader;
        reader.unread_fields_ = fields;
        return reader;
    }

    bool is_at_end() const { return unread_fields_.empty(); }
    /// Returns the unread fields, still escaped.
    std::string_view get_unread_fields() const { return unread_fields_; }

    /// The result views the line, or `scratch` if the field contains an escape sequence.
    std::string_view read_text(std::string& scratch);
    std::string read_text();
    template <std::integral Number = uint64_t>
    Number read_number() {
        const std::string_view field = read_raw_field();
        const auto value = parse_number<Number>(field);
        if (!value) throw CorruptionError(fmt::format("expected a number, found {}", quote(field)));
        return *value;
    }
    bool read_flag() { return read_number() != 0; }
    Time read_time();
    std::optional<Time> read_optional_time() { return to_optional_time(read_time()); }
    LockHolder read_holder();
    JobState read_job_state();

private:
    RecordReader() = default;
    std::string_view read_raw_field();

    std::string_view unread_fields_;
};

}  // namespace ctq
