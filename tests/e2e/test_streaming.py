"""enqueue --stream and --dry-run."""

import os
import pty
import signal
import subprocess

import pytest
from support.programs import parse_objects, wait_until


def start_stream(env, *arguments):
    return env.start_process(
        "ctq", "enqueue", "q", *arguments, "--stream", stdin=subprocess.PIPE, stderr=subprocess.PIPE
    )


def send_text(process, text):
    process.stdin.write(text)
    process.stdin.flush()


def wait_for_pending(env, objects):
    wait_until(lambda: parse_objects(env.run_ctq("peek", "q", exit_code=None).stdout) == objects)


@pytest.mark.parametrize(
    "arguments, line_format",
    [(["t", "--objects", "-"], "{}\n"), (["t", "--objects", "-", "-0"], "{}\0"), (["--entries", "-"], "u|1|t|{}\r\n")],
)
def test_lines_are_committed_as_they_arrive_and_no_lock_is_held(env, arguments, line_format):
    process = start_stream(env, *arguments)
    send_text(process, line_format.format("a"))
    wait_for_pending(env, ["a"])
    env.run_ctq("dequeue", "q", "--", "cat")
    send_text(process, line_format.format("b"))
    wait_for_pending(env, ["b"])
    assert process.communicate()[1] == ""
    assert process.returncode == 0


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_commits_whole_lines_and_not_a_partial_one(file_env, signal_number):
    process = start_stream(file_env, "t", "--objects", "-")
    send_text(process, "a\n10673/42")
    wait_for_pending(file_env, ["a"])
    process.send_signal(signal_number)
    assert process.wait() == 0
    assert "10673/42" in process.stderr.read()
    assert file_env.get_pending() == ["a"]


def test_bad_lines_are_reported_and_skipped(file_env):
    process = start_stream(file_env, "t", "--objects", "-")
    send_text(process, "a\n")
    wait_for_pending(file_env, ["a"])
    message = process.communicate("x|y\n" * 20 + "z" * 600_000 + "\nb")[1]
    assert process.returncode == 65
    assert [line.split(":")[2] for line in message.splitlines()[:-1]] == [str(number) for number in range(2, 23)]
    assert file_env.get_pending() == ["a", "b"]


def test_stream_waits_at_capacity_and_ignores_it_after_a_signal(env):
    env.write_config("[queues.q]\ncapacity = 2")
    process = start_stream(env, "t", "--objects", "-")
    send_text(process, "a\nb\nc\nd\ne\n")
    wait_for_pending(env, ["a", "b"])
    env.run_ctq("cancel", "q", "--object", "a")
    wait_for_pending(env, ["b", "c"])
    process.terminate()
    assert process.wait() == 0
    assert env.get_pending() == ["b", "c", "d", "e"]


def test_stream_outlasts_a_database_restart(postgres_env, postgres):
    process = start_stream(postgres_env, "t", "--objects", "-")
    send_text(process, "a\n")
    wait_for_pending(postgres_env, ["a"])
    postgres.stop()
    send_text(process, "b\n")
    assert "reconnecting" in process.stderr.readline()
    postgres.start()
    wait_for_pending(postgres_env, ["a", "b"])


def test_stream_needs_lines(file_env):
    for arguments in (["a"], ["--objects", "-", "--column", "id"], ["--manifest", "-"], ["--objects", "list.csv"]):
        file_env.run_ctq("enqueue", "q", "t", *arguments, "--stream", exit_code=64)


def test_dry_run_prints_the_entries_and_adds_none(env):
    result = env.run_ctq("enqueue", "q", "a, b", "x", "y", "--user", "u", "--ticket", 7, "--dry-run")
    assert result.stdout == "u|7|a,b|x\nu|7|a,b|y\n"
    env.run_ctq("peek", "q", exit_code=66)


def test_terminal_gets_a_hint_for_a_silent_pipe_and_then_the_ticket(file_env):
    terminal, child_terminal = pty.openpty()
    process = file_env.start_process(
        "ctq", "enqueue", "q", "t", "--objects", "-", stdin=subprocess.PIPE, stderr=child_terminal
    )
    os.close(child_terminal)
    with open(terminal, newline="\n") as messages:
        assert "--stream" in messages.readline()
        process.communicate("a\n")
        assert f"ticket {file_env.get_records('peek', 'q')[0]['ticket']}" in messages.readline()
