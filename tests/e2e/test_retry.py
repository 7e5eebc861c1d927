"""The order in which ctq retry restores entries, and the newer work that it must not undo."""

import itertools

import pytest
from support.programs import wait_until

# Unlike removeaip, this task is no fence.
PURGE_CONFIG = "[tasks.purge]\ndestructive = true\naffects_others = false\n"


def enqueue_requests(env, *requests, queue="q"):
    """Each request is `task|object`, and gets its index as its ticket field."""
    lines = "".join(f"tester|{index}|{request}\n" for index, request in enumerate(requests))
    env.run_ctq("enqueue", queue, "--entries", "-", input=lines)


def get_requests(env):
    return [line.split("|", 2)[2] for line in env.run_ctq("peek", "q", "--keep-duplicates").stdout.splitlines()]


def undo_cancels(env, *options):
    return env.run_ctq("retry", "q", "--cancelled", *options).stderr


@pytest.mark.parametrize("cancel_order", itertools.permutations(range(3)), ids=str)
@pytest.mark.parametrize(
    "requests", [["a|x", "purge|x", "b|x"], ["t|item", "removeaip|collection", "t|other"]], ids=["object", "fence"]
)
def test_undo_keeps_order_of_separate_cancels(file_env, requests, cancel_order):
    file_env.write_config(PURGE_CONFIG)
    enqueue_requests(file_env, *requests)
    for index in cancel_order:
        file_env.run_ctq("cancel", "q", "--ticket", index)
    undo_cancels(file_env)
    assert get_requests(file_env) == requests


def test_undo_in_two_steps_keeps_order(env):
    enqueue_requests(env, "removeaip|x", "transmitaip|x")
    env.run_ctq("cancel", "q", "--task", "transmitaip")
    env.run_ctq("cancel", "q", "--all")
    undo_cancels(env, "--task", "removeaip")
    undo_cancels(env)
    assert get_requests(env) == ["removeaip|x", "transmitaip|x"]


def test_entry_that_is_cancelled_twice_keeps_its_order(file_env):
    enqueue_requests(file_env, "removeaip|x", "transmitaip|x")
    file_env.run_ctq("cancel", "q", "--all")
    undo_cancels(file_env, "--task", "removeaip")
    file_env.run_ctq("cancel", "q", "--all")
    undo_cancels(file_env)
    assert get_requests(file_env) == ["removeaip|x", "transmitaip|x"]


def test_undo_restores_request_whose_success_an_older_removal_has_undone(env):
    enqueue_requests(env, "transmitaip|x", "removeaip|x", "transmitaip|x")
    env.run_ctq("cancel", "q", "--ticket", 2)
    env.run_worker("q", "--", "true")
    undo_cancels(env)
    assert get_requests(env) == ["transmitaip|x"]


def test_undo_repeats_request_after_restored_removal(file_env):
    enqueue_requests(file_env, "transmitaip|x", "removeaip|x", "transmitaip|x")
    file_env.run_ctq("cancel", "q", "--ticket", 1, "--ticket", 2)
    file_env.run_worker("q", "--", "true")
    undo_cancels(file_env)
    assert get_requests(file_env) == ["removeaip|x", "transmitaip|x"]


def test_run_that_started_before_enqueue_does_not_replace_request(env):
    env.enqueue_objects("x")
    env.run_worker("q", "--", env.write_script("ctq enqueue q t x --ticket late; ctq cancel q --ticket late"))
    undo_cancels(env)
    assert get_requests(env) == ["t|x"]


@pytest.mark.parametrize("is_newer", [False, True])
def test_undo_skips_removal_only_after_newer_work_in_another_queue(env, is_newer):
    enqueue_requests(env, "removeaip|x")
    enqueue_requests(env, "transmitaip|x", queue="r")
    steps = [["ctq-worker", "r", "--", "true"], ["ctq", "cancel", "q", "--all"]]
    for step in reversed(steps) if is_newer else steps:
        env.run_command(*step)
    assert ("superseded" in undo_cancels(env)) == is_newer
    assert get_requests(env) == ([] if is_newer else ["removeaip|x"])


def test_undo_skips_entries_of_unknown_order(file_env):
    file_env.write_config(PURGE_CONFIG)
    enqueue_requests(file_env, *["purge|x"] * 17, "t|x")
    file_env.run_ctq("cancel", "q", "--task", "t")
    file_env.run_ctq("cancel", "q", "--all")
    assert "cannot show its order" in undo_cancels(file_env)
    assert get_requests(file_env) == []


def test_concurrent_undos_restore_each_entry_once(env):
    env.enqueue_objects(*range(3000))
    env.run_ctq("cancel", "q", "--all")
    processes = [env.start_process("ctq", "retry", "q", "--cancelled") for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert len(env.get_pending()) == 3000


def test_undo_event_names_its_cancel(env):
    env.enqueue_objects("a", "b")
    env.run_ctq("cancel", "q", "--all")
    undo_cancels(env, "--object", "b")
    assert [event["cancel_sequence"] for event in env.get_records("log", "q")] == [None, None, 2]


@pytest.mark.parametrize("removal_queue", ["q", "r"])
def test_retry_does_not_undo_removal_of_collection(env, removal_queue):
    enqueue_requests(env, "transmitaip|item")
    env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    enqueue_requests(env, "removeaip|collection", queue=removal_queue)
    env.run_worker(removal_queue, "--", "true")
    assert "a later removeaip may have superseded it" in env.run_ctq("retry", "q").stderr
    assert get_requests(env) == []


def test_retry_ignores_removal_before_failure(env):
    enqueue_requests(env, "removeaip|collection", "transmitaip|item")
    env.run_worker("q", "--attempts", 1, "--", "test", "collection", "=", exit_code=1)
    env.run_ctq("retry", "q")
    assert get_requests(env) == ["transmitaip|item"]


def test_retry_makes_only_named_delayed_entries_due(env):
    env.run_ctq("enqueue", "q", "t", "a", "b", "c", "--delay", "1h")
    env.enqueue_objects("pending")
    env.run_ctq("retry", "q", "--match", "*")
    env.run_ctq("retry", "q", "--object", "a", "--object", "c")
    env.enqueue_objects("last")
    assert env.get_pending() == ["pending", "a", "c", "last"]
    assert [record["object"] for record in env.get_records("peek", "q", "--waiting")] == ["b"]


def test_skipped_backoff_stays_skipped_after_cancel(env):
    env.enqueue_objects("a", "b", "c")
    env.run_worker("q", "--backoff", "1h", "--", "false", exit_code=1)
    script = env.write_script('trace "$1"; wait_for_file resume')
    worker = env.start_process("ctq-worker", "q", "-j1", "--now", "--", script)
    wait_until(lambda: env.read_trace())
    env.run_ctq("cancel", "q", "--object", "c")
    env.create_flag_file("resume")
    worker.wait(timeout=20)
    assert env.read_trace() == ["a", "b"]
