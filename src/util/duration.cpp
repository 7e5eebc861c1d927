#include "util/duration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "util/text.hpp"

namespace ctq {
namespace {

struct Unit {
    std::string_view suffix;
    std::string_view singular;
    std::string_view plural;
    Duration length;
};

constexpr std::array<Unit, 5> units{{{"d", "day", "days", 24h},
                                     {"h", "hour", "hours", 1h},
                                     {"m", "minute", "minutes", 1min},
                                     {"s", "second", "seconds", 1s},
                                     {"ms", "ms", "ms", 1ms}}};
constexpr std::string_view digits = "0123456789";
constexpr Duration max_duration = 24h * 36525;

/// Returns 0 for an unknown `suffix`. Weeks and years are parsed but never formatted, so they are not in `units`.
Duration get_unit_length(std::string_view suffix) {
    if (suffix == "w") return 24h * 7;
    if (suffix == "y") return 24h * 365 + 6h;
    const auto* unit = std::ranges::find_if(units, [&](const Unit& candidate) { return candidate.suffix == suffix; });
    return unit == units.end() ? 0ms : unit->length;
}

/// Consumes fixed-width fields from the front of `remaining`. Any mismatch clears `is_valid`.
struct FieldReader {
    std::string_view remaining;
    bool is_valid = true;

    bool skip_character(std::string_view characters) {
        const bool is_match = !remaining.empty() && characters.contains(remaining.front());
        if (is_match) remaining.remove_prefix(1);
        return is_match;
    }
    void expect_character(std::string_view characters) { is_valid &= skip_character(characters); }
    unsigned read_number(size_t width) {
        const std::string_view text = remaining.substr(0, width);
        remaining.remove_prefix(text.size());
        const auto value = parse_number<unsigned>(text);
        is_valid &= value && text.size() == width;
        return value.value_or(0);
    }
};

/// Parses `HH:MM[:SS[.F]][ZONE]`, and adds it to `time_spec`, which holds the start of the day. Returns false if a
/// field is out of range.
bool add_time_of_day(FieldReader& fields, TimeSpec& time_spec) {
    const unsigned hour = fields.read_number(2);
    fields.expect_character(":");
    const unsigned minute = fields.read_number(2);
    unsigned second = 0;
    Duration precision = 1min;
    if (fields.skip_character(":")) {
        second = fields.read_number(2);
        precision = 1s;
    }
    time_spec.first_instant += hour * 1h + minute * 1min + second * 1s;
    if (precision == 1s && fields.skip_character(".,")) {
        for (Duration unit = 100ms; fields.remaining.find_first_of(digits) == 0; unit /= 10) {
            time_spec.first_instant += fields.read_number(1) * unit;
            precision = std::max(unit, 1ms);
        }
    }
    const int sign = fields.remaining.starts_with('-') ? -1 : 1;
    Duration offset{};
    if (fields.skip_character("+-")) {
        offset = fields.read_number(2) * 1h;
        if (fields.skip_character(":") || !fields.remaining.empty()) offset += fields.read_number(2) * 1min;
    } else {
        fields.skip_character("Zz");
    }
    time_spec.first_instant -= sign * offset;
    time_spec.last_instant = time_spec.first_instant + precision - 1ms;
    return hour < 24 && minute < 60 && second < 60 && offset < 24h;
}

}  // namespace

std::optional<Duration> parse_duration(std::string_view text) {
    if (text == "0") return 0ms;
    Duration total{};
    do {
        const std::string_view number = text.substr(0, text.find_first_not_of(digits));
        text.remove_prefix(number.size());
        const std::string_view suffix = text.substr(0, text.find_first_of(digits));
        text.remove_prefix(suffix.size());

        const auto count = parse_number<int64_t>(number);
        const Duration length = get_unit_length(suffix);
        if (!count || length == 0ms || *count > (max_duration - total) / length) return std::nullopt;
        total += *count * length;
    } while (!text.empty());
    return total;
}

std::expected<TimeSpec, std::string> parse_time_spec(std::string_view text) {
    if (const auto age = parse_duration(text)) return TimeSpec{age};
    FieldReader fields{text};
    const std::chrono::year year(static_cast<int>(fields.read_number(4)));
    fields.expect_character("-");
    const std::chrono::month month(fields.read_number(2));
    fields.expect_character("-");
    const std::chrono::year_month_day date(year, month, std::chrono::day(fields.read_number(2)));
    TimeSpec time_spec{.first_instant = std::chrono::sys_days(date),
                       .last_instant = std::chrono::sys_days(date) + 24h - 1ms};
    const bool is_valid_time_of_day = !fields.skip_character("Tt ") || add_time_of_day(fields, time_spec);

    if (!fields.is_valid || !fields.remaining.empty()) {
        return std::unexpected(fmt::format(
            "expected a duration like 36h or 2w, a date like 2027-01-31, or a time like 2027-01-31T09:30Z, not {}",
            quote(text)));
    }
    if (!date.ok() || !is_valid_time_of_day)
        return std::unexpected(
            fmt::format("there is no such {} as {}", date.ok() ? "time of day" : "date", quote(text)));
    return TimeSpec{std::nullopt, std::max(epoch, time_spec.first_instant), std::max(epoch, time_spec.last_instant)};
}

std::string format_duration(Duration duration) {
    for (const Unit& unit : units) {
        // Rounding to "1 day" could be wrong by 50%, so a unit above seconds is used only from a count of 2.
        if (duration >= unit.length * (unit.length > 1s ? 2 : 1)) {
            return format_count(static_cast<uint64_t>((duration + unit.length / 2) / unit.length), unit.singular,
                                unit.plural);
        }
    }
    return "0 seconds";
}

std::string format_run_time(std::chrono::microseconds duration) {
    const double milliseconds = std::chrono::duration<double, std::milli>(duration).count();
    if (duration < 999ms) return fmt::format("{:.3g} ms", milliseconds);
    if (duration < 2min) return fmt::format("{:.3g} s", milliseconds / 1000);
    return format_duration(std::chrono::duration_cast<Duration>(duration));
}

std::string format_timestamp(Time time) {
    constexpr Time max_time = std::chrono::sys_days(std::chrono::year(10000) / 1 / 1) - 1ms;
    time = std::min(time, max_time);
    const auto day = std::chrono::floor<std::chrono::days>(time);
    const std::chrono::year_month_day date{day};
    const std::chrono::hh_mm_ss time_of_day{time - day};
    // This dominates the cost of printing a long log, and fmt's zero padding is several times slower.
    std::string text = "0000-00-00T00:00:00.000Z";
    const auto write_digits = [&text](size_t last_digit_index, int64_t number) {
        for (size_t index = last_digit_index; number > 0; number /= 10)
            text[index--] = digits[static_cast<size_t>(number % 10)];
    };
    write_digits(3, static_cast<int>(date.year()));
    write_digits(6, static_cast<unsigned>(date.month()));
    write_digits(9, static_cast<unsigned>(date.day()));
    write_digits(12, time_of_day.hours().count());
    write_digits(15, time_of_day.minutes().count());
    write_digits(18, time_of_day.seconds().count());
    write_digits(22, time_of_day.subseconds().count());
    return text;
}

}  // namespace ctq
