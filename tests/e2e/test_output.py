"""Forwarding of the standard output of a command given after `--`."""

import resource
import signal
import subprocess

import pytest
from support.programs import IS_SANITIZED, is_running, wait_until


def test_stdout_of_successful_command_is_not_interleaved(env):
    env.enqueue_objects(*"abcd", "bad")
    task = env.write_script('for n in 1 2 3; do echo "$1"; sleep 0.01; done; echo noise >&2; [ "$1" != bad ]')
    result = env.run_worker("q", "-j5", "--attempts", 1, "--", task, exit_code=1)
    lines = result.stdout.split()
    assert sorted(lines[::3]) == [*"abcd"]
    assert lines[::3] == lines[1::3] == lines[2::3]
    assert "| bad" in result.stderr


def test_quiet_discards_stdout(file_env):
    file_env.enqueue_objects("a")
    assert file_env.run_worker("q", "--quiet", "--", "echo").stdout == ""
    assert file_env.get_pending() == []


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-", "| true"])
def test_stdout_write_error_finishes_no_entry(env, redirection):
    env.enqueue_objects(100_000, 100_001)
    env.run_command("bash", "-o", "pipefail", "-c", f"ctq-worker q --attempts 1 -- seq {redirection}", exit_code=74)
    assert env.get_pending() == ["100000", "100001"]
    assert env.get_status()["retrying"] == 0


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer reserves address space")
def test_large_output_uses_bounded_memory(file_env):
    file_env.enqueue_objects("300M")
    result = file_env.run_command(
        "sh",
        "-c",
        "ctq-worker q -- head -c {} /dev/zero | wc -c",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2),
    )
    assert int(result.stdout) == 300 << 20


def test_blocked_output_does_not_block_timeouts_or_signals(env):
    env.enqueue_objects("loud", "slow")
    task = env.write_script(
        'if [ "$1" = loud ]; then seq 500000; seq 500000 >&2; else trace $$; wait_for_file never; fi'
    )
    worker = env.start_process(
        "ctq-worker", "q", "-v", "-j2", "--timeout", "2s", "--", task, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    wait_until(lambda: env.read_trace() and not is_running(env.read_trace()[0]))
    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    worker.wait(20)
    assert env.get_pending() == ["loud", "slow"]
