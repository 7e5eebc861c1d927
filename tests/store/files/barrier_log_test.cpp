#include "store/files/barrier_log.hpp"

#include <atomic>
#include <thread>

#include "support/fixtures.hpp"
#include "util/record.hpp"

using namespace ctq;
using namespace ctq::files;
using namespace ctq::test;

namespace {

bool try_acquire(BarrierLog& barrier_log, std::string_view key) {
    return barrier_log.acquire_barriers({&key, 1}, {HolderKind::barrier, "ana", os::now()}).conflicts.empty();
}

}  // namespace

TEST_CASE("of two enter records that race for a key, the later is ignored for all its keys") {
    const TempDirectory temp_directory;
    const LockHolder holder{HolderKind::barrier, "ana", os::now()};
    temp_directory.write_file(".ctq/format", "ctq format 2\n");
    temp_directory.write_file(".ctq/barriers", encode_record("enter", 1, holder, "a\n", 0) +
                                                   encode_record("enter", 3, holder, "b\na\n", 0) +
                                                   encode_record("enter", 5, holder, "c\n", 0));
    BarrierLog barrier_log(temp_directory.path, ignore);
    CHECK_FALSE(try_acquire(barrier_log, "a"));
    CHECK(try_acquire(barrier_log, "b"));
    CHECK_FALSE(try_acquire(barrier_log, "c"));
}

TEST_CASE("a seal without a successor and a truncated record block no process") {
    const TempDirectory temp_directory;
    BarrierLog first_log(temp_directory.path, ignore);
    REQUIRE(try_acquire(first_log, "a"));
    temp_directory.write_file(".ctq/barriers", "\nenter\t7\tctq\nsealed\n", std::ios::app);
    BarrierLog second_log(temp_directory.path, ignore);
    CHECK(second_log.list_barriers().size() == 1);
    CHECK(try_acquire(second_log, "b"));
    CHECK_FALSE(try_acquire(first_log, "b"));
    CHECK_FALSE(try_acquire(second_log, "a"));
    CHECK_FALSE(temp_directory.has_file(".ctq/barriers"));
}

TEST_CASE("concurrent holders never share a key across log rotations") {
    const TempDirectory temp_directory;
    const std::string key(2000, 'k');
    std::atomic<int> holder_count = 0;
    std::atomic<int> overlap_count = 0;
    const auto run_contender = [&] {
        BarrierLog barrier_log(temp_directory.path, ignore);
        const std::string_view key_view = key;
        for (int acquired_count = 0; acquired_count < 400;) {
            const auto guard =
                barrier_log.acquire_barriers({&key_view, 1}, make_process_holder(HolderKind::worker, epoch)).guard;
            std::this_thread::yield();
            if (!guard) continue;
            overlap_count += holder_count++;
            std::this_thread::yield();
            --holder_count;
            ++acquired_count;
        }
    };
    std::vector<std::thread> threads(4);
    for (std::thread& thread : threads) thread = std::thread(run_contender);
    for (std::thread& thread : threads) thread.join();
    CHECK(overlap_count == 0);
    CHECK(os::Directory::open_or_create(temp_directory.path + "/.ctq").list_names().size() == 2);
    CHECK_FALSE(temp_directory.has_file(".ctq/barriers.1"));
}
