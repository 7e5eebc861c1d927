#include "store/files/compaction.hpp"
#include "history/event_log.hpp"

#include "store/files/recovery.hpp"
#include "store/files/replaced_files.hpp"
#include "support/fixtures.hpp"

using namespace ctq;
using namespace ctq::files;
using namespace ctq::test;

namespace {

/// Queue `q`, whose files a test writes directly.
struct QueueFilesFixture : FileStoreFixture {
    std::unique_ptr<Store> store = open_store();
    StoreOptions options{.warn = ignore};
    QueueDirectory queue =
        QueueDirectory::open_or_create(os::Directory::open_or_create(temp_directory.path), "q", options);

    void write_queue_file(const std::string& name, std::string_view text) const {
        temp_directory.write_file("q/" + name, text);
        boost::filesystem::last_write_time(temp_directory.path + "/q/" + name, std::time(nullptr) - 3600);
    }
    std::string read_queue_file(const std::string& name) const { return temp_directory.read_file("q/" + name); }

    QueueMutexGuard lock_queue() const { return queue.state().lock_queue(); }
    void run_compaction(JournalState journal_state = JournalState::release_pending) const {
        const QueueMutexGuard queue_mutex = lock_queue();
        FileLocks locks(queue, queue_mutex);
        compact_queue(queue, locks, {journal_state});
    }
    RecoveryResult run_recovery() const { return recover_queue(queue, lock_queue()); }
    /// Writes the journal that a compaction of queue1 into queue0 leaves just before its rename.
    void write_intent(const std::string& first_text, const std::string& second_text) const {
        const auto make_prefix = [](const std::string& text, uint64_t line_count) {
            return FilePrefix{text.size(), hash_bytes(text), line_count, line_count};
        };
        Journal journal{.state = JournalState::release_pending,
                        .intent = CompactionIntent{0, make_prefix(first_text, 1)}};
        journal.intent->files[0].prefix = make_prefix(first_text + second_text, 2);
        journal.intent->files[1].prefix = make_prefix(second_text, 1);
        journal.intent->files[1].deleted_lines.insert(0);
        write_journal(queue, lock_queue(), journal);
    }
};

constexpr const char* line_a = "u|1700000000001|t|a\n";
constexpr const char* line_b = "u|1700000000002|t|b\n";
constexpr const char* line_c = "u|1700000000003|t|c\n";

}  // namespace

TEST_CASE_FIXTURE(QueueFilesFixture, "compact_queue merges files by submit time into queue0 and leaves no state") {
    write_queue_file("queue0", line_b);
    write_queue_file("queue1", std::string(line_a) + line_c);
    run_compaction();
    CHECK(read_queue_file("queue0") == std::string(line_a) + line_b + line_c);
    CHECK(read_queue_file("queue1").empty());
    CHECK_FALSE(temp_directory.has_file("q/lock0"));
    CHECK_FALSE(temp_directory.has_file("q/.ctq/journal"));
    CHECK(list_replaced_files(queue).empty());
}

TEST_CASE_FIXTURE(QueueFilesFixture, "compact_queue does not copy a queue that is already compact") {
    write_queue_file("queue0", line_a);
    const uint64_t inode = queue.list_files().at(0).inode;
    run_compaction();
    CHECK(queue.list_files().at(0).inode == inode);
}

TEST_CASE_FIXTURE(QueueFilesFixture, "compact_queue moves bad lines to the rejected list unchanged") {
    write_queue_file("queue0", " not an entry\t\n");
    write_queue_file("queue1", line_a);
    run_compaction();
    CHECK(read_queue_file("queue0") == line_a);
    CHECK(read_queue_file(".ctq/rejected") == " not an entry\t\n");
}

TEST_CASE_FIXTURE(QueueFilesFixture, "compact_queue moves no line across a file that DSpace has locked") {
    write_queue_file("queue0", "u|x|t|done\nu|x|t|stays\n");
    write_queue_file("queue1", "u|x|put|a\n");
    write_queue_file("lock1", "");
    write_queue_file("queue2", "u|x|removeaip|a\n");
    write_queue_file("queue3", "u|x|t|done too\n");
    reserve_entries(*store, 1, {"done", "done too"});
    store->release_ticket("q", 1, true);
    CHECK(read_queue_file("queue0") == "u|x|t|stays\n");
    CHECK(read_queue_file("queue2") == "u|x|removeaip|a\n");
    CHECK(read_queue_file("queue3").empty());
    store->break_dspace_locks("q");
    CHECK(list_pending_objects(*store) == StringList{"stays", "a", "a"});
}

TEST_CASE_FIXTURE(QueueFilesFixture, "an intent is ignored if its rename did not happen") {
    write_queue_file("queue0", line_a);
    write_queue_file("queue1", line_b);
    write_intent(line_a, line_b);
    CHECK(list_pending_objects(*store) == StringList{"a", "b"});
    run_recovery();
    CHECK(read_queue_file("queue0") + read_queue_file("queue1") == std::string(line_a) + line_b);
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue completes an intent whose rename happened") {
    write_queue_file("queue0", std::string(line_a) + line_b);
    write_queue_file("queue1", line_b);
    write_intent(line_a, line_b);
    CHECK(list_pending_objects(*store) == StringList{"a", "b"});
    run_recovery();
    CHECK(read_queue_file("queue1").empty());
}

TEST_CASE_FIXTURE(QueueFilesFixture, "line states with a mismatched prefix delete no line") {
    write_queue_file("queue0", line_a);
    reserve_entries(*store, 1, {"a"});
    write_queue_file("queue0", line_b);
    store->release_ticket("q", 1, true);
    CHECK(list_pending_objects(*store) == StringList{"b"});
    CHECK(warnings.at(0).contains("no entry is removed"));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue closes a gap in the file numbers") {
    write_queue_file("queue2", line_a);
    write_queue_file("queue7", line_b);
    run_recovery();
    CHECK(read_queue_file("queue0") == std::string(line_a) + line_b);
    CHECK_FALSE(temp_directory.has_file("q/queue7"));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue rejects the unterminated last line of a dead writer") {
    write_queue_file("queue0", std::string(line_a) + "u|1|t|10673/4");
    REQUIRE(queue.try_create_lock(lock_queue(), 0, LockKind::writer));
    run_recovery();
    CHECK(read_queue_file("queue0") == line_a);
    CHECK(read_queue_file(".ctq/rejected") == "u|1|t|10673/4\n");
    CHECK_FALSE(temp_directory.has_file("q/lock0"));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue removes a stale reader lock but not a DSpace lock") {
    write_queue_file("queue0", line_a);
    write_queue_file("lock1", "");
    REQUIRE(queue.try_create_lock(lock_queue(), 0, LockKind::reader));
    run_recovery();
    CHECK_FALSE(temp_directory.has_file("q/lock0"));
    CHECK(temp_directory.has_file("q/lock1"));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue restores the lock file of a live ticket") {
    write_queue_file("queue0", line_a);
    reserve_entries(*store, 7, {"a"});
    queue.directory().remove_file("lock0");
    CHECK(run_recovery().ticket.value().number == 7);
    CHECK(temp_directory.has_file("q/lock0"));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "recover_queue completes a removal that was committed before a crash") {
    write_queue_file("queue0", std::string(line_a) + line_b);
    reserve_entries(*store, 7, {"a"});
    write_journal_state(queue, lock_queue(), JournalState::remove_pending);
    run_recovery();
    CHECK(read_queue_file("queue0") == line_b);
}

TEST_CASE_FIXTURE(QueueFilesFixture,
                  "a replaced file is retained while open, and its unlocked appends are recovered once") {
    write_queue_file("queue0", line_a);
    std::ofstream unlocked_writer(temp_directory.path + "/q/queue0", std::ios::app);
    reserve_entries(*store, 1, {"a"});
    store->release_ticket("q", 1, true);
    unlocked_writer << line_b << std::flush;
    CHECK(has_unlocked_appends(queue));
    run_recovery();
    CHECK(list_replaced_files(queue).size() == 1);
    unlocked_writer.close();
    run_recovery();
    CHECK(read_queue_file("queue0") == line_b);
    CHECK(list_replaced_files(queue).empty());
}

TEST_CASE_FIXTURE(QueueFilesFixture, "a replaced-file link left by a crash before the rename duplicates no line") {
    write_queue_file("queue0", line_a);
    retain_replaced_file(queue, lock_queue(), 0, 0);
    CHECK(list_pending_objects(*store) == StringList{"a"});
    run_recovery();
    CHECK(read_queue_file("queue0") == line_a);
}

TEST_CASE_FIXTURE(QueueFilesFixture, "a consumer does not block on the queue mutex, and reports its owner") {
    write_queue_file("queue0", line_a);
    const auto consumer = store->make_consumer("q", make_process_holder(HolderKind::worker, epoch));
    std::optional<QueueMutexGuard> mutex(lock_queue());
    CHECK(consumer->claim_jobs([](const BatchKey&) { return 1; }).jobs.empty());
    CHECK(consumer->poll_timers().blockers.at(0).reason.contains(fmt::format("process {} ", os::get_pid())));
    mutex.reset();
    CHECK(wait_until([&] { return !consumer->claim_jobs([](const BatchKey&) { return 1; }).jobs.empty(); }));
}

TEST_CASE_FIXTURE(QueueFilesFixture, "a consumer defers recording a failure while the failed list mutex is held") {
    write_queue_file("queue0", line_a);
    const auto consumer = store->make_consumer("q", make_process_holder(HolderKind::worker, epoch));
    const Claim claim = consumer->claim_jobs([](const BatchKey&) { return 1; });
    EncodedEvents events;
    const Event failure{
        .time = os::now(), .entry = claim.jobs.at(0).entry(), .task = "t", .entry_state = EntryState::failed};
    append_event_record(events.failed, failure);
    EventEncoder(events.history).append_event(failure);
    std::optional<FailedListMutexGuard> mutex(queue.state().lock_failed_list());
    consumer->complete_jobs(claim.jobs, {}, events);
    CHECK_FALSE(consumer->close());
    CHECK(list_pending_objects(*store) == StringList{"a"});
    mutex.reset();
    CHECK(consumer->close());
    CHECK(list_pending_objects(*store).empty());
    CHECK(read_queue_file(".ctq/failed") == events.failed);
}
