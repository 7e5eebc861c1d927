"""An entry's age is the time since its enqueue, whatever its ticket field says."""

import os
import time

import pytest
from support import dspace
from support.programs import wait_until

TICKETS = ["batch-12", "1000000000000", "9780306406157"]


def get_age(env):
    return env.get_status()["oldest_seconds"]


def assert_enqueued_between(env, earliest_time, latest_time):
    """The age is in whole seconds."""
    min_age = int(time.time() - latest_time)
    assert min_age <= get_age(env) <= time.time() - earliest_time + 1


@pytest.mark.parametrize("ticket", TICKETS)
def test_age_survives_appends_and_compaction(file_env, ticket):
    start_time = time.time()
    file_env.enqueue_objects("first")
    file_env.run_ctq("enqueue", "q", "t", "a", "b", "--ticket", ticket)
    enqueue_time = time.time()
    wait_until(lambda: get_age(file_env) >= 2)
    second_start_time = time.time()
    file_env.run_ctq("enqueue", "q", "t", "c", "--ticket", ticket)
    file_env.enqueue_objects("d")
    for removed_object in ("first", "a"):
        file_env.run_ctq("cancel", "q", "--object", removed_object)
        assert_enqueued_between(file_env, start_time, enqueue_time)
    file_env.run_ctq("cancel", "q", "--object", "b")
    assert get_age(file_env) <= time.time() - second_start_time + 0.5


def test_age_of_linked_spool_file_is_recorded(file_env):
    start_time = time.time()
    lines = "".join(f"u|1000000000000|t|{number:060000}\n" for number in range(40))
    file_env.run_ctq("enqueue", "q", "--entries", "-", input=lines)
    assert_enqueued_between(file_env, start_time, time.time())


def test_age_of_delayed_entry_begins_when_it_is_due(file_env):
    start_time = time.time()
    file_env.run_ctq("enqueue", "q", "t", "a", "--ticket", TICKETS[1], "--delay", "100ms")
    wait_until(file_env.get_pending)
    assert_enqueued_between(file_env, start_time, time.time())
    file_env.enqueue_objects("b")
    assert_enqueued_between(file_env, start_time, time.time())


def test_recorded_time_follows_lines_with_other_terminators(file_env):
    start_time = time.time()
    now_ms = int(start_time * 1000)
    file_env.write_queue_files(queue0=f"u|{now_ms}|t|a\r\n\nu|{now_ms}|t|b\ru|{now_ms}|t|c\n")
    file_env.run_ctq("enqueue", "q", "t", "d", "--ticket", TICKETS[1])
    assert_enqueued_between(file_env, start_time, time.time())


def test_recorded_time_does_not_apply_to_file_that_replaces_it(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "--ticket", TICKETS[0])
    dspace.drain_queue(file_env.queue_directory / "q")
    file_env.write_queue_files(queue0="tester|batch-12|t|b\n")
    assert get_age(file_env) >= 3600


def test_compaction_keeps_age_of_line_that_script_wrote(file_env):
    file_env.write_queue_files(queue0="u|HELP-1|t|a\nu|HELP-1|t|b\n")
    file_env.run_ctq("cancel", "q", "--object", "a")
    assert get_age(file_env) >= 3600


def test_default_ticket_needs_no_record(file_env):
    file_env.enqueue_objects("a", "b")
    file_env.run_ctq("cancel", "q", "--object", "a")
    assert "enqueued" not in os.listdir(file_env.queue_directory / "q/.ctq")
