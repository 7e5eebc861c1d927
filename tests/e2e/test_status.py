"""The status command, and terminal output."""

import os
import pty
import re
import subprocess
import time

import pytest
from support.programs import SOURCE_DIRECTORY, TOOLS_DIRECTORY, wait_until

PROMTOOL = TOOLS_DIRECTORY / "usr/bin/promtool"


def capture_terminal_output(env, *command, **options):
    """Runs `command` on a pseudoterminal, and returns its output."""
    master_fd, slave_fd = pty.openpty()
    process = env.start_process(*command, stdout=slave_fd, stderr=slave_fd, **options)
    os.close(slave_fd)
    output = b""
    with pytest.raises(OSError), open(master_fd, "rb", buffering=0) as terminal:
        while True:
            output += terminal.read(65536)
    process.wait()
    return output.decode()


def test_status_reports_counts_and_age(env):
    env.run_ctq("enqueue", "q", "t", "a", "b", "--ticket", int(time.time() - 7200) * 1000)
    env.enqueue_objects("a")
    status = env.get_status()
    assert [status[key] for key in ("queue", "pending", "unique", "failed", "rejected", "ticket")] == [
        "q",
        3,
        2,
        0,
        0,
        None,
    ]
    assert status["oldest_seconds"] < 3600, "the age counts from the enqueue, not from the ticket field"
    assert re.search(r"^q +3 +2 +\d+ \w+ +0 +0 +0 +free$", env.run_ctq("status").stdout, re.M)
    assert env.run_ctq("status", "--check").stdout == ""
    assert "oldest entry" in env.run_ctq("status", "--check", "--max-age", "0", exit_code=1).stdout


def test_status_check_warns_if_no_queue_exists(file_env):
    assert "found no queue" in file_env.run_ctq("status", "--check", "-d", ".").stderr


def test_entry_without_timestamp_uses_file_mtime(file_env):
    file_env.write_queue_files(queue0="u|HELP-1|t|a\n")
    file_env.run_ctq("status", "--check", "--max-age", "30m", exit_code=1)


def test_named_queue_status_has_run_times_and_drain_estimate(env):
    env.enqueue_objects(0, 0.01, 0.2, task="nap")
    env.run_worker("q", "--", "sleep")
    env.enqueue_objects("a")
    run_times = env.get_status()["run_times"][0]
    assert run_times["runs"] == 3
    assert 0.01 < run_times["median_seconds"] <= run_times["p95_seconds"] > 0.2
    output = env.run_ctq("status", "q").stdout
    assert "·" * 23 + "█  3 in the last day" in output
    assert "to drain" in output
    assert "95th percentile" in output


def test_health_issues_are_listed_first_and_respect_no_color(file_env):
    file_env.enqueue_objects("a")
    file_env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    assert file_env.run_ctq("status").stdout.startswith("! q: 1 entry failed\n    to see why: ctq failed q;")
    assert "\x1b[31m" in capture_terminal_output(file_env, "ctq", "status")
    file_env.variables["NO_COLOR"] = "1"
    assert "\x1b" not in capture_terminal_output(file_env, "ctq", "status")


def test_task_output_escapes_terminal_control_sequences(file_env):
    file_env.enqueue_objects("a")
    output = capture_terminal_output(
        file_env,
        "ctq-worker",
        "q",
        "--attempts",
        1,
        "--",
        file_env.write_script(r"printf '\033]0;owned\007\n'; exit 1"),
    )
    for captured_output in (
        output,
        capture_terminal_output(file_env, "ctq", "failed", "q"),
        file_env.run_ctq("failed", "q").stdout,
    ):
        assert r"\x1b]0;owned\x07" in captured_output
        assert "\x1b]" not in captured_output


def test_long_operation_shows_progress_on_terminal(file_env):
    slow_producer = file_env.start_process(
        "sh", "-c", "for part in 1 2 3 4 5; do seq 50000; sleep 0.2; done", stdout=subprocess.PIPE
    )
    output = capture_terminal_output(
        file_env, "ctq", "enqueue", "big", "t", "--objects", "-", stdin=slow_producer.stdout
    )
    assert re.search(r"read \d+ entries", output)
    assert "added 250000 entries" in output
    file_env.enqueue_objects(0.3, 0.31, 0.32, 0.33)
    assert re.search(
        r"\[#+ +\] \d/4, 1 running, [\d.]+/s, .* left",
        capture_terminal_output(file_env, "ctq-worker", "q", "-j1", "--", "sleep"),
    )


def test_metrics_with_special_characters_pass_promtool(file_env):
    for name in ('say "hi" \\', "caf\udce9", "caf\udce8", "ünï"):
        file_env.enqueue_objects("a", queue=name, task="t\udce9")
    file_env.run_worker("--all", "--", "true")
    metrics = file_env.run_ctq("status", "--prometheus").stdout
    file_env.run_command(PROMTOOL, "check", "metrics", input=metrics)
    assert len({line for line in metrics.splitlines() if line.startswith("ctq_pending_entries")}) == 4


def test_alert_rules_are_valid_and_reference_increasing_metrics(file_env):
    rules = SOURCE_DIRECTORY / "packaging/ctq-alerts.yml"
    file_env.run_command(PROMTOOL, "check", "rules", rules)
    file_env.enqueue_objects("a")
    file_env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    file_env.write_queue_files(queue0="u|1700000000000|t|b\nbad\n", lock1="")
    file_env.run_ctq("dequeue", "q")
    # test_monitoring.py covers the later rules.
    for name in re.findall(r"ctq_\w+", rules.read_text().partition("CtqFullDisk")[0]):
        wait_until(
            lambda: float(
                re.search(rf'^{name}{{queue="q"}} (.*)', file_env.run_ctq("status", "--prometheus").stdout, re.M)[1]
            )
            > 0
        )
