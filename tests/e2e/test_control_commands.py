"""Cancel, undo, kill, tail, wait, delays and delete, under a running worker and on both stores."""

import datetime
import signal
import subprocess
import time

import pytest
from support import dspace
from support.programs import ACCOUNT, is_running, parse_objects, wait_until

BLOCKING_SCRIPT = 'trace "$1"; wait_for_file "go-$1"'


def start_worker(env, script_body=BLOCKING_SCRIPT, *options, trace_line_count=1):
    worker = env.start_process(
        "ctq-worker", "q", "-j1", *options, "--", env.write_script(script_body), stderr=subprocess.DEVNULL
    )
    wait_until(lambda: len(env.read_trace()) >= trace_line_count)
    return worker


def read_outcomes(env):
    return [(event["object"], event["outcome"]) for event in env.get_records("log", "q")]


def test_cancel_during_hung_task_reports_running_entry(env):
    env.run_ctq("enqueue", "q", "t", "a", "b", "c", "b", "--ticket", "wrong")
    env.enqueue_objects("d")
    worker = start_worker(env)
    assert "ctq kill q --object a" in env.run_ctq("cancel", "q", "--ticket", "wrong").stderr
    assert env.get_pending() == ["a", "d"]
    env.create_flag_file("go-a")
    env.create_flag_file("go-d")
    assert worker.wait(20) == 0
    assert env.read_trace() == ["a", "d"]
    assert env.get_pending() == []
    assert [name for name, outcome in read_outcomes(env) if outcome == "cancelled"] == ["a", "b", "c", "b"]


def test_cancel_succeeds_while_worker_is_stopped(env):
    env.enqueue_objects("a", "b")
    worker = start_worker(env)
    wait_until(lambda: env.get_status()["running"][0]["pid"])
    worker.send_signal(signal.SIGSTOP)
    env.enqueue_objects("c", "d")
    env.run_ctq("cancel", "q", "--match", "[bc]")
    env.create_flag_file("go-a")
    env.create_flag_file("go-d")
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(20) == 0
    assert env.read_trace() == ["a", "d"]


def test_each_entry_is_either_cancelled_or_run(env):
    names = [f"o{number}" for number in range(1000)]
    env.enqueue_objects(*names)
    worker = start_worker(env, 'trace "$1"', trace_line_count=20)
    for digit in "123456789":
        env.run_ctq("cancel", "q", "--match", f"*{digit}")
    assert worker.wait(60) == 0
    # An entry that is cancelled while it runs has an event with a reason, and is in the trace.
    events = env.get_records("log", "q", "--outcome", "cancelled")
    cancelled = [event["object"] for event in events if not event["reason"]]
    assert cancelled
    assert sorted(cancelled + env.read_trace()) == sorted(names)


def test_concurrent_cancels_do_not_make_worker_exit_early(env):
    env.enqueue_objects(*(f"o{number}" for number in range(300)), *(f"x{number}" for number in range(100)))
    worker = start_worker(env, 'trace "$1"', trace_line_count=1)
    env.run_command("sh", "-c", "seq 0 99 | xargs -P4 -I@ ctq cancel q --object x@ 2>/dev/null")
    assert worker.wait(60) == 0
    assert env.get_pending() == []


def test_retry_cancelled_restores_entries_exactly_once(env):
    env.run_ctq("enqueue", "q", "t", "a", "b", "a", "done", "--ticket", "T")
    env.run_ctq("enqueue", "q", "t", "later", "--delay", "1h")
    original_lines = env.run_ctq("peek", "q", "--keep-duplicates").stdout
    env.run_ctq("cancel", "q", "--all")
    env.enqueue_objects("done")
    env.run_worker("q", "--", "true")
    env.run_ctq("retry", "q", "--cancelled", "--since", "2999-01-01")
    assert env.get_pending() == []
    for _ in range(2):
        env.run_ctq("retry", "q", "--cancelled", "--since", "1h")
        assert env.run_ctq("peek", "q", "--keep-duplicates").stdout == original_lines.replace("tester|T|t|done\n", "")
        assert env.get_status()["delayed"] == 1


def test_retry_cancelled_skips_entry_superseded_by_removal(env):
    env.enqueue_objects("a", task="transmitaip")
    env.run_ctq("cancel", "q", "--all")
    env.enqueue_objects("a", task="removeaip")
    env.run_worker("q", "--", "true")
    assert "superseded" in env.run_ctq("retry", "q", "--cancelled").stderr
    assert env.get_pending() == []
    env.run_ctq("retry", "q", "--cancelled", "--object", "a")
    assert env.get_pending() == ["a"]


def test_retry_cancelled_skips_dismissed_failures_and_reordered_removals(env):
    env.enqueue_objects("failed")
    env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    env.run_ctq("cancel", "q", "--failed", "--all")
    env.enqueue_objects("a", task="removeaip")
    env.enqueue_objects("a", task="transmitaip")
    env.run_ctq("cancel", "q", "--task", "removeaip")
    assert "skipped" in env.run_ctq("retry", "q", "--cancelled").stderr
    assert env.get_pending() == ["a"]


@pytest.mark.parametrize("command", ["cancel", "retry", "failed", "log", "kill", "tail", "wait"])
def test_empty_selection_prints_warning(env, command):
    env.enqueue_objects("a")
    env.write_file("nobody", "")
    for selection in (["--ticket", "none"], ["--objects", "nobody"], ["--match", "b*"]):
        assert "matches the selection" in env.run_ctq(command, "q", *selection).stderr
    assert env.get_pending() == ["a"]


def test_selection_file_accepts_bom_crlf_and_padding(file_env):
    file_env.enqueue_objects("a", "b", "c d")
    file_env.write_file("list", "\ufeffa\r\n\r\n c d \r\n")
    assert parse_objects(file_env.run_ctq("cancel", "q", "--objects", "list", "--dry-run").stdout) == ["a", "c d"]


@pytest.mark.parametrize(
    "arguments, example",
    [
        (["ctq", "cancel", "q", "--match", "a["], "10673/*"),
        (["ctq", "enqueue", "q", "t", "a", "--at", "tomorrow"], "2027-01-31"),
        (["ctq", "enqueue", "q", "t", "a", "--delay", "5"], "90s"),
        (["ctq-worker", "q", "--rate", "5", "--", "true"], "5/s"),
    ],
)
def test_invalid_value_is_rejected_with_example(file_env, arguments, example):
    assert example in file_env.run_command(*arguments, exit_code=64).stderr


def test_kill_terminates_process_tree_and_reruns_remaining_batch(env):
    env.enqueue_objects("a", "b")
    script_body = '[ "$*" = b ] && exit; setsid sleep 600 & echo so far; trace $!; wait'
    worker = start_worker(env, script_body, "--batch", 2, "--attempts", 1)
    env.run_ctq("kill", "q", "--object", "a")
    assert not is_running(env.read_trace()[0])
    assert worker.wait(20) == 1
    assert read_outcomes(env) == [("a", "killed"), ("b", "success")]
    (failure,) = env.get_records("failed", "q")
    assert (failure["object"], failure["account"], failure["output"]) == ("a", ACCOUNT, "so far\n")


def test_kill_with_retry_counts_no_attempt(env):
    env.enqueue_objects("a")
    worker = start_worker(env, 'trace "$CTQ_ATTEMPT"; wait_for_file go', "--attempts", 1)
    env.run_ctq("kill", "q", "--all", "--retry")
    wait_until(lambda: len(env.read_trace()) == 2)
    env.create_flag_file("go")
    assert worker.wait(20) == 0
    assert env.read_trace() == ["1", "1"]
    assert env.get_records("failed", "q") == []


def test_kill_terminates_command_of_dead_worker(file_env):
    file_env.enqueue_objects("a")
    worker = start_worker(file_env, "trace $$; wait_for_file never")
    wait_until(lambda: file_env.get_status()["running"][0]["pid"])
    worker.kill()
    worker.wait()
    assert "ctq kill q --object a" in file_env.run_ctq("status").stdout
    file_env.run_ctq("kill", "q", "--all")
    assert not is_running(file_env.read_trace()[0])
    assert file_env.get_pending() == ["a"]


def test_tail_and_status_show_running_command(env):
    env.enqueue_objects("a")
    worker = start_worker(env, "seq 100000; echo last >&2; trace $$; wait_for_file go; printf bye")
    wait_until(lambda: env.run_ctq("tail", "q").stdout.endswith("a: 100000\na: last\n"))
    assert len(env.run_ctq("tail", "q").stdout.splitlines()) == 10
    assert env.get_status()["running"][0]["pid"] == int(env.read_trace()[0])
    assert f"process {env.read_trace()[0]}" in env.run_ctq("status").stdout
    worker.kill()


def test_tail_follow_prints_unterminated_last_line(env):
    env.enqueue_objects("a")
    start_worker(env, 'echo "one"; trace in; wait_for_file go; printf "two"', "--watch")
    tail = env.start_process("ctq", "tail", "q", "--follow", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert tail.stdout.readline() == "a: one\n"
    env.create_flag_file("go")
    assert tail.stdout.readline() == "a: two\n"


def test_wait_exit_code_reflects_selected_outcomes(env):
    env.run_ctq("enqueue", "q", "t", "good", "--ticket", "one")
    env.run_ctq("enqueue", "q", "t", "bad", "--ticket", "two")
    env.run_ctq("enqueue", "q", "t", "late", "--ticket", "three", "--delay", "1h")
    env.run_ctq("wait", "q", "--ticket", "one", "--timeout", "50ms", exit_code=75)
    waiters = [
        env.start_process("ctq", "wait", "q", "--ticket", name, stderr=subprocess.DEVNULL) for name in ("one", "two")
    ]
    env.run_worker("q", "--attempts", 1, "--", "test", "good", "=", exit_code=1)
    assert [waiter.wait(20) for waiter in waiters] == [0, 1]
    assert env.run_ctq("wait", "q", "--ticket", "one").stderr == ""
    env.run_ctq("wait", "q", "--ticket", "three", "--timeout", "50ms", exit_code=75)


def test_delayed_entry_is_invisible_and_blocks_nothing(env):
    env.run_ctq("enqueue", "q", "removeaip", "a", "--at", "2999-01-01T00:00Z")
    env.enqueue_objects("a")
    assert parse_objects(env.run_ctq("dequeue", "q", "--", "cat").stdout) == ["a"]
    assert env.database_url or dspace.drain_queue(env.queue_directory / "q") == []
    assert (env.get_status()["pending"], env.get_status()["delayed"]) == (0, 1)
    assert [line["state"] for line in env.get_records("show", "a")] == ["past", "delayed"]
    env.run_ctq("cancel", "q", "--task", "removeaip")
    assert env.get_status()["delayed"] == 0


def test_delayed_entry_is_appended_when_due(env):
    env.enqueue_objects("first")
    env.run_ctq("enqueue", "q", "t", "due", "--delay", "100ms")
    wait_until(lambda: env.get_pending() == ["first", "due"])
    env.enqueue_objects("last")
    assert parse_objects(env.run_ctq("dequeue", "q", "--", "cat").stdout) == ["first", "due", "last"]


def test_watching_worker_wakes_for_delayed_entry(env):
    env.enqueue_objects("now")
    start_worker(env, 'trace "$(date +%s.%N)"', "--watch")
    due_time = time.time() + 1
    env.run_ctq(
        "enqueue",
        "q",
        "t",
        "soon",
        "--at",
        datetime.datetime.fromtimestamp(due_time, datetime.timezone.utc).isoformat(),
    )
    wait_until(lambda: len(env.read_trace()) == 2)
    assert float(env.read_trace()[1]) >= due_time - 0.002


def test_peek_waiting_lists_entries_and_retry_ends_backoff(env):
    env.enqueue_objects("sick", "barred")
    env.run_ctq("barrier", "enter", "barred")
    env.run_ctq("enqueue", "q", "t", "late", "--delay", "1h")
    start_worker(env, 'trace "$1"; [ -e fixed ] || exit 3', "--watch", "--backoff", "1h")
    wait_until(lambda: env.get_status()["retrying"] == 1)
    waiting_entries = env.get_records("peek", "q", "--waiting")
    assert [(item["object"], item["state"], item["attempts"]) for item in waiting_entries] == [
        ("sick", "backing off", 1),
        ("barred", "barred", 0),
        ("late", "delayed", 0),
    ]
    assert waiting_entries[0]["reason"] == "exit 3"
    assert "exit 3" in env.run_ctq("peek", "q", "--waiting").stdout
    env.create_flag_file("fixed")
    env.run_ctq("retry", "q", "--object", "sick")
    wait_until(lambda: env.get_pending() == ["barred"])
    assert env.get_status()["seconds_to_drain"] is None


def test_retry_ends_backoff_after_worker_released_queue(env):
    env.enqueue_objects("sick")
    start_worker(env, 'trace "$1"; [ -e fixed ]', "--watch", "--backoff", "1h")
    wait_until(lambda: env.get_status()["ticket"] is None)
    env.create_flag_file("fixed")
    env.run_ctq("retry", "q", "--object", "sick")
    wait_until(lambda: env.get_pending() == [])


def test_pause_resume_and_retry_apply_to_all_queues(env):
    for queue in ("q", "r"):
        env.enqueue_objects("a", queue=queue)
    env.run_worker("--all", "--attempts", 1, "--", "false", exit_code=1)
    env.run_ctq("pause", "--all")
    env.run_ctq("retry", "--all")
    assert [(status["paused"], status["pending"]) for status in env.get_records("status")] == [(True, 1)] * 2
    env.run_ctq("resume", "--all")
    assert not any(status["paused"] for status in env.get_records("status"))
    env.run_ctq("pause", "q", "--all", exit_code=64)


@pytest.mark.parametrize(
    "setup_command",
    ["ctq enqueue q t a", "ctq enqueue q t a --delay 1h", "ctq enqueue q t a; ctq dequeue q -- cat"],
)
def test_delete_of_nonempty_queue_requires_force(env, setup_command):
    env.enqueue_objects()
    env.run_ctq("delete", "q")
    env.run_command("sh", "-c", setup_command)
    assert "--force" in env.run_ctq("delete", "q", exit_code=64).stderr
    env.run_ctq("delete", "q", "--force")
    assert env.run_ctq("list").stdout == ""
    env.enqueue_objects("b")
    assert env.get_pending() == ["b"]
    assert env.get_records("log", "q") == []
    assert env.get_status()["delayed"] == 0


def test_delete_rejects_held_queue(env):
    env.enqueue_objects("a")
    start_worker(env)
    env.run_ctq("delete", "q", "--force", exit_code=75)
    assert env.get_pending() == ["a"]


def test_check_reports_all_config_errors_and_unknown_tasks(env):
    env.write_config('[tasks.vscan]\ncommand = ["true"]')
    env.enqueue_objects("a", task="vscan")
    assert env.run_ctq("check").stdout == ""
    env.enqueue_objects("a", task="vscan,vsacn")
    assert "'vsacn', which nothing would run; did you mean 'vscan'?" in env.run_ctq("check", exit_code=1).stdout
    env.write_config(
        '[queues.q]\nwindow = "late"\n[tasks.a]\ncommand = ["true"]\ntimout = "1s"\nrate = "fast"\n'
        '[tasks.b]\ncommand = ["absent-program"]\n[tasks.c]\ncommand = ["sh", "-c", "cat {object}"]'
    )
    report = env.run_ctq("check", exit_code=78).stdout
    assert all(f"ctq.toml:{line}: " in report for line in (2, 5, 6, 8, 10))


def test_pause_all_does_not_shorten_longer_pause(env):
    env.enqueue_objects("a")
    env.run_ctq("pause", "q")
    env.run_ctq("pause", "--all", "--for", "1ms")
    env.run_ctq("dequeue", "q", exit_code=75)
    env.run_ctq("pause", "q", "--for", "1ms")
    wait_until(lambda: env.run_ctq("dequeue", "q", exit_code=None).stdout)


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        ("enqueue q fixity a --at 2020-01-01", "has passed"),
        ("enqueue q /archive/a /archive/b", "looks like an object"),
        ("report q --task fixty --objects list --within 1d", "did you mean 'fixity'?"),
    ],
)
def test_suspicious_argument_prints_warning(file_env, arguments, expected_message):
    file_env.write_config('[tasks.fixity]\ncommand = ["true"]')
    file_env.enqueue_objects("a", task="fixity")
    file_env.write_file("list", "a\n")
    assert expected_message in file_env.run_ctq(*arguments.split()).stderr
