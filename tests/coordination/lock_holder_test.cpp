#include "os/identity.hpp"

#include <doctest/doctest.h>

#include "coordination/lock_holder.hpp"

using namespace ctq;

TEST_CASE("evaluate_holder_state returns dead only if the death of the owner is proved") {
    const auto own_process = os::identify_current_process();
    REQUIRE(own_process);
    LockHolder holder{.owner = own_process};
    ProcessId& owner = holder.owner.value();
    const auto get_state = [&] { return evaluate_holder_state(holder, Time{1s}, false); };
    CHECK(get_state() == HolderState::owned);

    SUBCASE("the process id was reused") {
        owner.start_ticks -= 2;
        CHECK(get_state() == HolderState::dead);
    }
    SUBCASE("the owner is in another PID namespace") {
        owner.start_ticks -= 2;
        owner.pid_namespace = "pid:[1]";
        CHECK(get_state() == HolderState::ownerless);
    }
    SUBCASE("the owner is on another machine") {
        owner.boot = owner.machine = "other";
        CHECK(get_state() == HolderState::ownerless);
    }
    SUBCASE("the machine was rebooted, which is provable only with a machine id") {
        owner.boot = "earlier";
        CHECK(get_state() == (owner.machine.empty() ? HolderState::ownerless : HolderState::dead));
    }
}
