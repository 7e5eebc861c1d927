"""Every duplicate leaves its queue with an event, and a cancelled entry gets no further attempt, on both stores."""

import subprocess

import pytest
from support.programs import IS_SANITIZED, wait_until

BLOCKING_SCRIPT = 'trace "$CTQ_TASK $1"; wait_for_file go'


def enqueue_lines(env, *lines):
    env.run_ctq("enqueue", "q", "--entries", "-", input="".join(f"{line}\n" for line in lines))


def start_worker(env, script_body, *options):
    worker = env.start_process(
        "ctq-worker", "q", "-j1", *options, "--", env.write_script(script_body), stderr=subprocess.DEVNULL
    )
    wait_until(env.read_trace)
    return worker


def finish_worker(env, worker):
    env.create_flag_file("go")
    worker.wait(30)


def read_outcomes(env):
    return [(event["user"], event["outcome"]) for event in env.get_records("log", "q")]


def read_originals(env):
    """Maps the user of each duplicate to the user and the outcome of its original's event."""
    events = {event["sequence"]: event for event in env.get_records("log", "q")}
    return {
        event["user"]: (events[event["original_sequence"]]["user"], events[event["original_sequence"]]["outcome"])
        for event in events.values()
        if event["outcome"] == "duplicate"
    }


def get_unique_users(env):
    return [entry["user"] for entry in env.get_records("peek", "q")]


@pytest.mark.parametrize("options", [["-j2"], ["--batch", "10"]])
def test_duplicates_refer_to_last_event_of_their_original(env, options):
    enqueue_lines(env, "ana|1|one,two|a", "bob|2|t|b", "eve|3|one,two|a", "ian|4|t|b", "joe|5|one,two|a")
    env.run_worker("q", *options, "--", "true")
    assert read_originals(env) == {"eve": ("ana", "success"), "joe": ("ana", "success"), "ian": ("bob", "success")}
    events = env.get_records("log", "q", "--object", "a")
    assert {event["original_sequence"] for event in events if event["user"] != "ana"} == {events[1]["sequence"]}
    assert env.get_pending() == []


def test_duplicate_ends_with_failed_original(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a")
    env.run_worker("q", "--attempts", "1", "--", "false", exit_code=1)
    assert read_originals(env) == {"bob": ("ana", "error")}
    assert [failure["user"] for failure in env.get_records("failed", "q")] == ["ana"]


def test_duplicate_stays_attached_through_backoff_and_compaction(env):
    enqueue_lines(env, "zoe|0|t|z", "ana|1|t|a", "bob|2|t|a")
    env.run_worker("q", "--", env.write_script('[ "$1" = z ] || exit 75'), exit_code=None)
    enqueue_lines(env, "eve|3|t|a", "ian|4|t|a")
    assert get_unique_users(env) == ["ana", "eve"]
    assert [env.get_status()[key] for key in ("pending", "unique")] == [4, 2]
    env.run_worker("q", "--now", "--", "true")
    assert read_originals(env) == {"bob": ("ana", "success"), "ian": ("eve", "success")}


def test_duplicate_stays_attached_after_worker_death(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a")
    worker = start_worker(env, BLOCKING_SCRIPT)
    worker.kill()
    finish_worker(env, worker)
    wait_until(lambda: env.run_worker("q", "--", "true", exit_code=None).returncode == 0, 40)
    assert read_originals(env) == {"bob": ("ana", "success")}


def test_duplicate_replaces_original_cancelled_in_backoff(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a", "eve|3|t|a")
    env.run_worker("q", "--", env.write_script("exit 75"), exit_code=None)
    env.run_ctq("cancel", "q", "--user", "ana")
    assert get_unique_users(env) == ["bob"]
    env.run_worker("q", "--", "true")
    assert read_originals(env) == {"eve": ("bob", "success")}


def test_duplicate_cancelled_while_original_runs_has_one_event(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a", "eve|3|t|a")
    worker = start_worker(env, BLOCKING_SCRIPT)
    env.run_ctq("cancel", "q", "--user", "bob")
    finish_worker(env, worker)
    assert read_outcomes(env) == [("bob", "cancelled"), ("ana", "success"), ("eve", "duplicate")]


def test_two_workers_record_each_entry_once(postgres_env):
    lines = [f"u{number}|1|t|o{number % 40}" for number in range(200)]
    enqueue_lines(postgres_env, *lines)
    workers = [postgres_env.start_process("ctq-worker", "q", "-j2", "--", "true") for _ in range(2)]
    assert [worker.wait(60) for worker in workers] == [0, 0]
    assert len(read_outcomes(postgres_env)) == 200
    assert read_originals(postgres_env) == {f"u{number}": (f"u{number % 40}", "success") for number in range(40, 200)}


@pytest.mark.parametrize("is_detached", [False, True])
def test_release_records_duplicates_of_delivered_entries(env, is_detached):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|b", "eve|3|t|c", "ian|4|t|b", "joe|5|t|c", "kim|6|t|a")
    if is_detached:
        env.run_ctq("dequeue", "q", "--limit", "2", "--ticket", "7")
        env.run_ctq("release", "q", "7", "--remove")
    else:
        env.run_ctq("dequeue", "q", "--limit", "2", "--", "cat")
    assert read_originals(env) == {"ian": ("bob", "released"), "kim": ("ana", "released")}
    assert env.get_pending() == ["c", "c"]


def test_release_with_keep_duplicates_ignores_previous_ticket(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a")
    env.run_ctq("dequeue", "q", "--ticket", "7")
    env.run_ctq("release", "q", "7")
    env.run_ctq("dequeue", "q", "--ticket", "8", "--keep-duplicates")
    env.run_ctq("release", "q", "8", "--remove")
    assert read_outcomes(env) == [("ana", "released"), ("bob", "released")]


def test_release_finds_originals_in_other_files(file_env):
    file_env.write_queue_files(
        queue0="ana|1700000000002|t|a\nbob|1700000000003|t|b\n", queue1="eve|1700000000001|t|b\nian|1700000000004|t|a\n"
    )
    file_env.run_ctq("dequeue", "q", "--ticket", "7")
    file_env.run_ctq("release", "q", "7", "--remove")
    assert read_originals(file_env) == {"bob": ("eve", "released"), "ian": ("ana", "released")}


@pytest.mark.parametrize("tasks, exit_code, outcome", [("t", 2, "error"), ("t,u", 0, "success")])
def test_cancelled_running_entry_gets_no_further_attempt_or_task(env, tasks, exit_code, outcome):
    enqueue_lines(env, f"ana|1|{tasks}|a")
    worker = start_worker(env, f"{BLOCKING_SCRIPT}; exit {exit_code}", "--backoff", "1h")
    env.run_ctq("cancel", "q", "--all")
    finish_worker(env, worker)
    assert env.read_trace() == ["t a"]
    assert read_outcomes(env) == [("ana", "cancelled"), ("ana", outcome), ("ana", "cancelled")]
    assert env.get_status()["pending"] == 0


def test_duplicate_replaces_original_cancelled_while_running(env):
    enqueue_lines(env, "ana|1|t|a", "bob|2|t|a")
    worker = start_worker(env, BLOCKING_SCRIPT)
    env.run_ctq("cancel", "q", "--user", "ana")
    finish_worker(env, worker)
    assert read_outcomes(env) == [("ana", "cancelled"), ("ana", "success"), ("bob", "success")]


def test_cancelled_orphaned_command_keeps_its_fence(file_env):
    enqueue_lines(file_env, "ana|1|removeaip|collection", "bob|2|transmitaip|item")
    worker = start_worker(file_env, BLOCKING_SCRIPT)
    worker.kill()
    worker.wait()
    assert "ctq kill q --object collection" in file_env.run_ctq("cancel", "q", "--user", "ana").stderr
    file_env.run_worker("q", "--max-time", "1s", "--", "true", exit_code=None)
    assert read_outcomes(file_env) == [("ana", "cancelled")]
    file_env.create_flag_file("go")
    wait_until(lambda: file_env.run_worker("q", "--", "true", exit_code=None).returncode == 0)
    assert read_outcomes(file_env) == [("ana", "cancelled"), ("ana", "cancelled"), ("bob", "success")]


@pytest.mark.skipif(IS_SANITIZED, reason="it needs 600,000 entries")
def test_duplicates_are_found_beyond_indexed_head_of_long_queue(postgres_env):
    repeated_objects = [0, 499_999, 550_000, 599_999]
    postgres_env.enqueue_objects(*range(600_000), *repeated_objects)
    postgres_env.run_worker("q", "-j2", "--batch", 5000, "--", "true")
    assert postgres_env.get_pending() == []
    for name in repeated_objects:
        events = postgres_env.get_records("log", "q", "--object", name)
        assert [event["outcome"] for event in events] == ["success", "duplicate"]
