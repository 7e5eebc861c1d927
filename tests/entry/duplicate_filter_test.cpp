#include "entry/duplicate_filter.hpp"

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <map>

#include "entry/model.hpp"
#include "queue/job_index.hpp"

using namespace ctq;

namespace {

TaskEffects make_purge_effects() {
    TaskEffects tasks;
    tasks.set_effects("purge", {.destructive = true});
    return tasks;
}

model::Lines generate_lines() {
    model::Lines lines(*rc::gen::inRange<size_t>(0, 150));
    for (std::string& line : lines) {
        line = "u|1|" +
               *rc::gen::element<std::string>("put", "put", "put", "check", "check", "purge", "purge", "removeaip",
                                              "check,removeaip") +
               "|" + *rc::gen::element<std::string>("a", "b", "A");
    }
    return lines;
}

std::vector<ScannedEntry> make_block(const model::Lines& lines) {
    std::vector<ScannedEntry> block;
    for (const std::string& line : lines) block.push_back({Entry(line), block.size()});
    return block;
}

}  // namespace

TEST_CASE("DuplicateFilter matches the model for any block boundaries") {
    CHECK(rc::check([] {
        const model::Lines lines = generate_lines();
        const std::vector<ScannedEntry> block = make_block(lines);
        DuplicateFilter filter({make_purge_effects()});
        std::vector<bool> delivered;
        while (delivered.size() < block.size()) {
            const size_t count = *rc::gen::inRange<size_t>(1, block.size() - delivered.size() + 1);
            for (const auto& decision : filter.classify_block(std::span(block).subspan(delivered.size(), count)))
                delivered.push_back(!decision.is_duplicate);
        }
        RC_ASSERT(delivered == model::get_expected_deliveries(lines));
    }));
}

TEST_CASE("two requests with the same fingerprint are both delivered") {
    std::map<StringHashMap::Fingerprint, std::string> keys_by_fingerprint;
    model::Lines lines;
    for (int number = 0; lines.empty(); ++number) {
        const std::string request = "t|" + std::to_string(number);
        const auto [other, is_inserted] = keys_by_fingerprint.emplace(StringHashMap::get_fingerprint(request), request);
        if (!is_inserted) lines = {"u|1|" + request, "u|1|" + other->second};
    }
    DuplicateFilter filter({make_purge_effects()});
    filter.classify_block(make_block(lines));
    CHECK(filter.delivered_count() == 2);
}

TEST_CASE("a started entry does not deduplicate a later entry") {
    const model::Lines lines(3, "u|1|t|a");
    std::vector<ScannedEntry> block = make_block(lines);
    const JobState started_state{.is_started = true};
    block[0].job_state = &started_state;
    DuplicateFilter filter({make_purge_effects()});
    const auto decisions = filter.classify_block(block);
    CHECK_FALSE(decisions[1].is_duplicate);
    CHECK(decisions[2].is_duplicate);
}

TEST_CASE("the job index yields each unique entry once, in order and exclusively for its object") {
    CHECK(rc::check([] {
        const model::Lines lines = generate_lines();
        std::vector<ScannedEntry> block = make_block(lines);
        JobIndex backlog({make_purge_effects()});
        backlog.add_entries(block);

        std::vector<bool> finished(lines.size());
        std::map<std::string, uint64_t> next_line_by_object;
        std::map<std::string, Job> running;
        for (Time now{1ms}; backlog.get_remaining_count() > 0; now += 1ms) {
            for (const Job& job : backlog.claim_jobs([](const BatchKey&) { return 2; }, now)) {
                RC_ASSERT(running.emplace(job.entry().object(), job).second);
                backlog.mark_started(job.id);
            }
            if (running.empty() || *rc::gen::arbitrary<bool>()) continue;
            auto finished_node = running.extract(running.begin());
            if (now.time_since_epoch() % 3 == 0ms) {
                backlog.requeue_job(finished_node.mapped().id, {.is_started = true, .retry_at = now + 5ms});
                continue;
            }
            const uint64_t line = backlog.get_entry_id(finished_node.mapped().id);
            RC_ASSERT(std::exchange(next_line_by_object[finished_node.key()], line + 1) <= line);
            finished[line] = true;
            backlog.remove_duplicates(finished_node.mapped().id);
            backlog.finish_job(finished_node.mapped().id);
        }
        RC_ASSERT(finished == model::get_expected_deliveries(lines));
    }));
}
