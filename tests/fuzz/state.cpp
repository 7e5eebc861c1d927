#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "history/event.hpp"
#include "store/files/journal.hpp"
#include "util/hash.hpp"
#include "util/lines.hpp"
#include "util/record.hpp"

namespace {

using namespace ctq;

constexpr uint64_t journal_line_limit = 500;

void check_property(bool is_satisfied, const char* description) {
    if (is_satisfied) return;
    std::fprintf(stderr, "property violated: %s\n", description);
    std::abort();
}

/// Appends the valid checksum to each line of `text` that ends with a tab. A fuzzer cannot guess a checksum.
std::string add_checksums(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const std::string_view line = consume_token(text, '\n');
        const std::string hash = fmt::format("{:016x}", hash_bytes(line));
        result += line;
        if (line.ends_with('\t')) result.append(hash.rbegin(), hash.rbegin() + checksum_digits);
        result += '\n';
    }
    return result;
}

void check_journal_round_trip(std::string_view text) {
    const std::string encoded_text = files::encode_journal(files::parse_journal(text, journal_line_limit));
    const files::Journal journal = files::parse_journal(encoded_text, journal_line_limit);
    check_property(!journal.corruption, "an encoded journal is valid");
    check_property(files::encode_journal(journal) == encoded_text, "a journal survives a round trip");
}

auto get_event_fields(const Event& event) {
    return std::tuple(event.time, event.entry.line(), event.task, event.outcome, event.entry_state, event.attempt,
                      event.run_time, event.server, event.reason, event.output, event.account);
}

void check_event_round_trip(const Event& event) {
    std::string record;
    append_event_record(record, event);
    check_property(record.find('\n') == record.size() - 1, "an encoded event is one line");
    size_t event_count = 0;
    const auto compare_event = [&](const Event& parsed_event, std::string_view) {
        check_property(get_event_fields(parsed_event) == get_event_fields(event), "an event survives a round trip");
        ++event_count;
    };
    for_each_event(make_string_source(record), compare_event, ignore);
    check_property(event_count == 1, "an encoded event is valid");
    check_property(format_event_summary(event).contains(event.reason), "an event's summary contains its reason");
}

/// Returns an event whose text fields are the NUL-separated parts of `text`. Thus every input exercises the encoder,
/// not only the rare input that parses as an event.
Event make_event(std::string_view text) {
    return {.task = consume_token(text, '\0'),
            .server = consume_token(text, '\0'),
            .reason = consume_token(text, '\0'),
            .output = consume_token(text, '\0'),
            .account = text};
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    check_event_round_trip(make_event({data, size}));
    for (const std::string& text : {std::string(data, size), add_checksums({data, size})}) {
        check_journal_round_trip(text);
        for_each_event(
            make_string_source(text), [](const Event& event, std::string_view) { check_event_round_trip(event); },
            ignore);
        try {
            RecordReader(text).read_holder();
        } catch (const CorruptionError&) {
            continue;
        }
    }
    return 0;
}
