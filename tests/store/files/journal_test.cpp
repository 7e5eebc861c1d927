#include "store/files/journal.hpp"

#include <doctest/doctest.h>

using namespace ctq;
using namespace ctq::files;

namespace {

/// Returns an encoded journal in which line 1 of queue1 is deleted, with an intent that deletes all of its lines.
std::string make_journal_with_intent() {
    Journal journal{JournalState::reserved, Ticket{7, {HolderKind::dequeue, "ana@host"}}};
    LineStates& line_states = journal.files[1] = {.prefix = {80, 12345, 10, 10}, .watermarks = {80}};
    line_states.deleted_lines.insert(1);
    line_states.job_states[4] = {.is_started = true, .task_index = 1, .attempt_count = 2, .server = "node1"};
    journal.intent = CompactionIntent{0, {99, 7}, journal.files};
    journal.intent->files[1].deleted_lines.insert(0, 10);
    journal.intent->files[1].job_states.clear();
    return encode_journal(journal);
}

}  // namespace

TEST_CASE("parse_journal and encode_journal round-trip") {
    const std::string text = make_journal_with_intent();
    CHECK(encode_journal(parse_journal(text, 100)) == text);
}

TEST_CASE("no truncation or bit flip makes a journal delete more lines") {
    const std::string text = make_journal_with_intent();
    for (size_t offset = 0; offset + 1 < text.size(); ++offset) {
        std::string modified_text = text;
        modified_text[offset] ^= 4;
        CHECK(parse_journal(modified_text, 100).corruption.has_value());
        for (const std::string& corrupt_text : {modified_text, text.substr(0, offset)})
            CHECK(parse_journal(corrupt_text, 100).files[1].deleted_lines.size() <= 1);
    }
}

TEST_CASE("a line has the last job state recorded before a corrupt record") {
    std::string text = encode_journal({JournalState::reserved, std::nullopt, 0, {{0, {.prefix = {80, 1, 10, 10}}}}});
    append_progress_record(text, 0, {2, 3}, {.is_started = true, .attempt_count = 1});
    append_progress_record(text, 0, {3}, {.is_started = true, .attempt_count = 2});
    text += "noise\n";
    append_deleted_record(text, 0, {2});
    const LineStates line_states = parse_journal(text, 100).files[0];
    CHECK(line_states.job_states.at(2).attempt_count == 1);
    CHECK(line_states.job_states.at(3).attempt_count == 2);
}

TEST_CASE("a deleted line has no job state") {
    std::string text = encode_journal({JournalState::reserved, std::nullopt, 0, {{0, {.prefix = {80, 1, 10, 10}}}}});
    append_progress_record(text, 0, {2, 3}, {.is_started = true});
    append_deleted_record(text, 0, {2});
    const LineStates line_states = parse_journal(text, 100).files[0];
    CHECK(line_states.job_states.size() == 1);
    CHECK(line_states.job_states.contains(3));
}

TEST_CASE("parse_journal reports the offset of the first corrupt record") {
    const std::string valid_text = make_journal_with_intent();
    const std::string corruption = parse_journal(valid_text + "noise\n", 100).corruption.value();
    CHECK(corruption.starts_with(fmt::format("offset {}: ", valid_text.size())));
}
