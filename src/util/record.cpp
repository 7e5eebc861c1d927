#include "util/record.hpp"

#include <array>
#include <bit>
#include <boost/endian/conversion.hpp>

#include "util/hash.hpp"

namespace ctq {
namespace {

constexpr std::string_view special_characters = "\t\n\r\\";
constexpr std::string_view escape_letters = "tnr\\";

constexpr auto escape_table = [] {
    std::array<char, 256> table{};
    for (size_t i = 0; i < special_characters.size(); ++i)
        table[static_cast<unsigned char>(special_characters[i])] = escape_letters[i];
    return table;
}();

// Flags in the first field of a `JobState`.
/// The state has the additional field `item_progress`.
constexpr uint64_t item_progress_flag = 4;
constexpr uint64_t failed_items_flag = 8;

using Checksum = std::array<char, checksum_digits>;

/// The low half of the hash in hexadecimal, with the lowest digit first. All eight digits are worked out at once.
Checksum compute_checksum(std::string_view fields) {
    constexpr uint64_t ones = 0x0101010101010101;
    uint64_t digits = hash_bytes(fields) & UINT32_MAX;
    digits = (digits | digits << 16) & 0x0000ffff0000ffff;
    digits = (digits | digits << 8) & 0x00ff00ff00ff00ff;
    digits = (digits | digits << 4) & 0x0f0f0f0f0f0f0f0f;
    const uint64_t is_letter = (digits + 6 * ones) >> 4 & ones;
    return std::bit_cast<Checksum>(boost::endian::native_to_little(digits + '0' * ones + is_letter * ('a' - '9' - 1)));
}

HolderKind parse_holder_kind(std::string_view name) {
    const auto* match = std::ranges::find(holder_kind_names, name);
    return match == holder_kind_names.end() ? HolderKind::other
                                            : static_cast<HolderKind>(match - holder_kind_names.begin());
}

}  // namespace

RecordWriter& RecordWriter::append_escaped(std::string_view text) {
    const size_t start = line_.size();
    line_.resize(start + 2 * text.size());
    char* out = line_.data() + start;
    for (const char c : text) {
        const char escape = escape_table[static_cast<unsigned char>(c)];
        *out = '\\';
        out += escape != 0 ? 1 : 0;
        *out++ = escape != 0 ? escape : c;
    }
    line_.resize(static_cast<size_t>(out - line_.data()));
    return append_field("");
}

RecordWriter& RecordWriter::operator<<(const LockHolder& holder) {
    *this << to_string(holder.kind) << holder.description << holder.acquired_at << holder.is_process_scoped
          << holder.expires_at << holder.owner.has_value();
    if (const auto& owner = holder.owner) {
        *this << owner->machine << owner->boot << owner->pid_namespace << owner->pid << owner->start_ticks;
    }
    return *this;
}

RecordWriter& RecordWriter::operator<<(const JobState& state) {
    // A list that has failed has begun, so one field says both.
    const uint64_t stage = state.has_failed ? 2 : uint64_t{state.is_started};
    const bool has_item_progress = !state.item_progress.empty();
    const uint64_t flags =
        (has_item_progress ? item_progress_flag : 0) | (state.has_failed_items ? failed_items_flag : 0);
    *this << (stage | flags) << state.task_index << state.attempt_count << state.retry_at << state.running_since
          << state.batch_limit << state.server;
    return has_item_progress ? *this << state.item_progress : *this;
}

void RecordWriter::append_to(std::string& out) {
    const Checksum checksum = compute_checksum({line_.data(), line_.size()});
    append_field({checksum.data(), checksum.size()});
    line_[line_.size() - 1] = '\n';
    out.append(line_.data(), line_.size());
}

RecordReader::RecordReader(std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (line.size() <= checksum_digits)
        throw CorruptionError(fmt::format("expected fields and a checksum, found {}", quote(line)));
    unread_fields_ = strip_checksum(line);
    const Checksum checksum = compute_checksum(unread_fields_);
    if (line.substr(unread_fields_.size()) != std::string_view(checksum.data(), checksum.size()))
        throw CorruptionError("checksum mismatch");
}

std::string_view RecordReader::read_raw_field() {
    if (is_at_end()) throw CorruptionError("expected another field, found the end of the record");
    return consume_token(unread_fields_, '\t');
}

std::string_view RecordReader::read_text(std::string& scratch) {
    const std::string_view field = read_raw_field();
    if (!field.contains('\\')) return field;
    scratch.clear();
    for (size_t i = 0; i < field.size(); ++i) {
        if (field[i] != '\\') {
            scratch += field[i];
            continue;
        }
        const size_t escape_index = ++i < field.size() ? escape_letters.find(field[i]) : std::string_view::npos;
        if (escape_index == std::string_view::npos)
            throw CorruptionError(fmt::format("invalid escape sequence in field {}", quote(field)));
        scratch += special_characters[escape_index];
    }
    return scratch;
}

std::string RecordReader::read_text() {
    std::string scratch;
    return std::string(read_text(scratch));
}

Time RecordReader::read_time() {
    const Time value{Duration{read_number<int64_t>()}};
    if (value < epoch || value > infinite_future)
        throw CorruptionError(fmt::format("time {} ms is out of range", value.time_since_epoch().count()));
    return value;
}

LockHolder RecordReader::read_holder() {
    LockHolder result{parse_holder_kind(read_text()), read_text(), read_time(), read_flag(),
                      read_optional_time(),           std::nullopt};
    if (read_flag())
        result.owner = ProcessId{read_text(), read_text(), read_text(), read_number<int32_t>(), read_number<int64_t>()};
    return result;
}

JobState RecordReader::read_job_state() {
    const uint64_t flags = read_number();
    const uint64_t stage = flags & ~(item_progress_flag | failed_items_flag);
    return {stage > 0,
            read_number<uint32_t>(),
            read_number<uint32_t>(),
            read_optional_time(),
            read_optional_time(),
            read_number<uint32_t>(),
            read_text(),
            stage == 2,
            (flags & failed_items_flag) != 0,
            (flags & item_progress_flag) != 0 ? read_text() : ""};
}

}  // namespace ctq
