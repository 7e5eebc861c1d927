#include "worker/queue_set.hpp"

#include "support/fixtures.hpp"

namespace ctq::test {

TEST_CASE("a queue set forgets deleted queues, unless they have an active run") {
    worker::QueueSet queue_set([](const std::string&) { return nullptr; }, std::nullopt);
    const auto get_queues = [&] { return queue_set.get_queues_in_order(epoch, [](auto&&...) { return true; }); };
    const auto add_queue = [&](const std::string& name) {
        queue_set.mark_queue_changed(name, [](const std::string&) { return worker::QueueSet::Settings(); });
        queue_set.remove_deleted_queues([] { return StringList{"existing"}; });
    };
    add_queue("running");
    get_queues().front()->run_count = 1;
    add_queue("existing");
    for (int index = 0; index < 1000; ++index) add_queue(fmt::format("deleted{}", index));

    StringList names;
    for (const worker::QueueSet::Queue* queue : get_queues()) names.push_back(queue->name);
    CHECK(names.size() < 20);
    CHECK(std::ranges::contains(names, "running"));
    CHECK(std::ranges::contains(names, "existing"));
}

}  // namespace ctq::test
