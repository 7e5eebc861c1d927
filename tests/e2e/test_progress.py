"""Following work: counts by task, selections, the time to drain, the progress bar and status --watch."""

import os
import pty
import select
import signal
import time

import pytest
from support.programs import parse_objects, wait_until

ENTER_SCREEN = "\x1b[?1049h"
LEAVE_SCREEN = "\x1b[?7h\x1b[?25h\x1b[?1049l"
DAY = 86400


class Terminal:
    """A process on a pseudoterminal."""

    def __init__(self, env, *command):
        self.master_fd, slave_fd = pty.openpty()
        self.process = env.start_process(*command, stdout=slave_fd, stderr=slave_fd)
        os.close(slave_fd)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master_fd)

    def read_until(self, text):
        """Consumes and returns the output up to and including `text`."""
        deadline = time.monotonic() + 60
        while text.encode() not in self.unread:
            assert time.monotonic() < deadline, f"timed out waiting for {text!r} after {self.unread[-2000:]!r}"
            if select.select([self.master_fd], [], [], 1)[0]:
                self.unread += os.read(self.master_fd, 65536)
        prefix, _, self.unread = self.unread.partition(text.encode())
        return prefix.decode() + text


def start_two_stage_worker(env):
    """Leaves `bad` failed at scan, `a` running at copy, and `b` at scan."""
    scan = env.write_script('[ "$1" != bad ]', "scan")
    copy = env.write_script("trace in; wait_for_file go", "copy")
    env.write_config(
        f'[tasks.scan]\ncommand = ["{scan}", "{{object}}"]\nfail_codes = [1]\n'
        f'[tasks.copy]\ncommand = ["{copy}", "{{object}}"]\n'
    )
    env.enqueue_objects("bad", "a", "b", "b", task="scan,copy")
    env.start_process("ctq-worker", "q", "-j1")
    wait_until(env.read_trace)


def format_window(env, start_hour_offset, hour_count):
    env.variables["TZ"] = "UTC"
    hour, minute = time.gmtime()[3:5]
    start_hour = hour + start_hour_offset
    return f'[queues.q]\nwindow = "{start_hour % 24}:{minute:02}-{(start_hour + hour_count) % 24}:{minute:02}"\n'


def test_status_peek_and_show_give_current_task(env):
    start_two_stage_worker(env)
    assert env.get_status()["tasks"] == [
        {"task": "copy", "pending": 1, "remaining": 2},
        {"task": "scan", "pending": 1, "remaining": 1},
    ]
    assert ["at", "copy", "1", "entry"] in [line.split() for line in env.run_ctq("status").stdout.splitlines()]
    assert [(row["object"], row["task"]) for row in env.get_records("peek", "q")] == [("a", "copy"), ("b", "scan")]
    assert parse_objects(env.run_ctq("peek", "q").stdout) == ["a", "b"]
    assert "now pending in q: scan,copy, at scan" in env.run_ctq("show", "b").stdout


def test_peek_and_report_follow_one_ticket(env):
    env.run_ctq("enqueue", "q", "t", "a", "b", "bad1", "--ticket", "one")
    env.run_ctq("enqueue", "q", "t", "b", "c", "c", "bad2", "--ticket", "two")
    assert parse_objects(env.run_ctq("peek", "q", "--ticket", "two").stdout) == ["b", "c", "bad2"]
    assert parse_objects(env.run_ctq("peek", "q", "--ticket", "two", "--limit", 1).stdout) == ["b"]
    env.run_worker("q", "--attempts", 1, "--", env.write_script('[ "${1#bad}" = "$1" ]'), exit_code=1)
    env.run_ctq("pause", "q")
    counts, *failures = env.get_records("report", "q", "--ticket", "one")
    assert counts["success"] == 2
    assert [failure["object"] for failure in failures] == ["bad1"]
    assert [row["object"] for row in env.get_records("report", "--incidents", "--ticket", "two")] == ["bad2"]
    page = env.run_ctq("report", "--html", "--ticket", "two").stdout
    assert "--ticket two" in page
    assert "bad1" not in page


@pytest.mark.parametrize(
    "settings, window, expected_seconds",
    [
        ('rate = "1/h"', None, 100 * 3600),
        ('rate = "2/d"', None, 50 * DAY),
        ('rate = "1/h"\nbatch = 10', None, 10 * 3600),
        ('rate = "1/h"', (2, 8), 12 * DAY + 6 * 3600),
        ('rate = "1/h"', (-2, 8), 12 * DAY + 4 * 3600),
        ('rate = "1/d"', (-2, 8), 100 * DAY),
    ],
)
def test_drain_time_includes_rate_and_window(file_env, settings, window, expected_seconds):
    file_env.write_config(
        f'[tasks.t]\ncommand = ["true"]\n{settings}\n' + (format_window(file_env, *window) if window else "")
    )
    file_env.enqueue_objects(*range(101), task="earlier,t")
    assert file_env.get_status()["seconds_to_drain"] == pytest.approx(expected_seconds, abs=300)


def test_peek_waiting_lists_paused_task_and_closed_window(env):
    task_table = '[tasks.t]\ncommand = ["false"]\nbackoff = "1h"\npause_after_errors = 1\n'
    env.write_config(task_table)
    env.enqueue_objects("a", "b")
    env.run_worker("q", "-j1", exit_code=69)
    env.enqueue_objects("c", task="other")
    env.write_config(task_table + format_window(env, 2, 1))
    assert [(row["object"], row["state"]) for row in env.get_records("peek", "q", "--waiting", "--match", "[bc]")] == [
        ("b", "task paused"),
        ("c", "outside window"),
    ]


def test_rewritten_line_is_one_line_in_tail_and_history(env):
    env.enqueue_objects("a")
    script = env.write_script(
        r"printf 'start\r\n'; seq 500 | tr '\n' '\r'; wait_for_file go; seq 5000 | tr '\n' '\r'; printf '\nend'"
    )
    worker = env.start_process("ctq-worker", "q", "--quiet", "--", script)
    wait_until(lambda: env.run_ctq("tail").stdout == "q: a: start\nq: a: 500\n")
    env.create_flag_file("go")
    assert worker.wait() == 0
    assert env.get_records("log", "q")[0]["output"] == "start\n5000\nend"


def test_failed_covers_all_queues(env):
    for queue in ("one", "two"):
        env.run_ctq("enqueue", queue, "t", "a", "--ticket", "7", "--user", "u")
    env.run_worker("--all", "--attempts", 1, "--", "false", exit_code=1)
    assert [row["queue"] for row in env.get_records("failed")] == ["one", "two"]
    assert env.run_ctq("failed").stdout.splitlines()[::2] == ["one: u|7|t|a", "two: u|7|t|a"]


@pytest.mark.parametrize(
    "arguments", ["cancel q --object", "cancel q --ticket", "report --ticket", "enqueue q t b --ticket"]
)
def test_empty_object_or_ticket_is_usage_error(file_env, arguments):
    file_env.enqueue_objects("a")
    file_env.run_ctq(*arguments.split(), "", exit_code=64)
    assert file_env.get_pending() == ["a"]


def test_numbered_queue_gets_no_suggestion(file_env):
    file_env.write_config('[tasks.t]\ncommand = ["true"]\n')
    file_env.enqueue_objects("a", queue="ingest-2026")
    assert "did you mean" not in file_env.run_ctq("peek", "ingest-2027", exit_code=66).stderr
    assert file_env.run_ctq("enqueue", "ingest-2027", "t", "a").stderr == ""
    assert "did you mean" in file_env.run_ctq("enqueue", "ingset-2026", "t", "a").stderr


def test_progress_bar_follows_output_and_names_slow_run(file_env):
    file_env.enqueue_objects("slow", "next")
    script = file_env.write_script("wait_for_file go; echo message >&2; wait_for_file end; printf result")
    with Terminal(file_env, "ctq-worker", "q", "-j1", "--", script) as terminal:
        terminal.read_until("1 running, t for ")
        assert terminal.read_until(": slow").endswith("seconds: slow")
        file_env.create_flag_file("go")
        terminal.read_until("message\r\n\r\x1b[K[")
        file_env.create_flag_file("end")
        terminal.read_until("\x1b[Kresult\r\n\r\x1b[K[")


def test_watch_shows_progress_and_restores_terminal(env):
    start_two_stage_worker(env)
    with Terminal(env, "ctq", "status", "--watch") as terminal:
        terminal.read_until(ENTER_SCREEN)
        terminal.read_until("q: 3 pending, 1 failed")
        assert terminal.read_until(" 66%").endswith("scan  █████████████·······  66%")
        terminal.read_until("RUNNING FOR")
        terminal.read_until("bad     scan fail")
        terminal.process.send_signal(signal.SIGTSTP)
        terminal.read_until(LEAVE_SCREEN)
        assert os.WIFSTOPPED(os.waitpid(terminal.process.pid, os.WUNTRACED)[1])
        terminal.process.send_signal(signal.SIGCONT)
        terminal.read_until(ENTER_SCREEN)
        env.create_flag_file("go")
        terminal.read_until("q: 0 pending")
        terminal.process.send_signal(signal.SIGINT)
        terminal.read_until(LEAVE_SCREEN)
        assert terminal.process.wait() == -signal.SIGINT


def test_watch_prints_errors_on_the_normal_screen(file_env):
    file_env.enqueue_objects("a")
    assert "terminal" in file_env.run_ctq("status", "--watch", exit_code=64).stderr
    with Terminal(file_env, "ctq", "status", "absent", "--watch") as terminal:
        assert LEAVE_SCREEN in terminal.read_until("there is no queue")
        assert terminal.process.wait() == 66


def test_watch_outlasts_database_restart(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    with Terminal(postgres_env, "ctq", "status", "q", "--watch") as terminal:
        terminal.read_until("q: 1 pending")
        postgres.stop()
        terminal.read_until("Reconnecting")
        postgres.start()
        terminal.read_until("q: 1 pending")
