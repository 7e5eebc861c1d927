"""Restores, missing directories and other programs' open files, under a worker that keeps running."""

import os
import shutil
import signal
import sys

import pytest
from support.programs import wait_until

BLOCKING_SCRIPT = 'trace "$1"; [ "$1" != slow ] || wait_for_file go'


def start_worker(env, *arguments):
    return env.start_process("ctq-worker", *arguments, "--watch", "-j2", "--", env.write_script(BLOCKING_SCRIPT))


def wait_until_finished(env, *expected_trace):
    wait_until(lambda: set(expected_trace) <= set(env.read_trace()) and env.get_pending() in ([], ["slow"]))


def run_while_suspended(env, worker, command):
    """The worker then sees no half-restored directory, and `command` none of the worker's short-lived files."""
    worker.send_signal(signal.SIGSTOP)
    os.waitpid(worker.pid, os.WUNTRACED)
    env.run_command("sh", "-c", command)
    worker.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("restore_command", ["tar -C backup -c . | tar -C queues -x", "cp -a backup/. queues"])
def test_busy_worker_follows_restore(file_env, restore_command):
    file_env.enqueue_objects("first", "slow")
    worker = start_worker(file_env, "q")
    wait_until_finished(file_env, "first", "slow")
    run_while_suspended(file_env, worker, "cp -a queues backup")
    file_env.enqueue_objects("second")
    wait_until_finished(file_env, "second")
    run_while_suspended(file_env, worker, restore_command)
    file_env.enqueue_objects("third")
    wait_until_finished(file_env, "third")
    # The running command keeps its barrier, and the worker its ticket.
    file_env.run_ctq("barrier", "enter", "slow", exit_code=75)
    file_env.run_ctq("dequeue", "q", exit_code=75)
    file_env.create_flag_file("go")
    wait_until(lambda: not file_env.get_pending())
    assert file_env.read_trace().count("slow") == 1
    assert {"third", "slow"} <= {event["object"] for event in file_env.get_records("log", "q")}


def test_worker_records_outcomes_after_log_directory_is_deleted(file_env):
    file_env.enqueue_objects("earlier")
    file_env.run_worker("q", "--", "true")
    file_env.enqueue_objects("first", "slow")
    start_worker(file_env, "q")
    wait_until_finished(file_env, "first", "slow")
    shutil.rmtree(file_env.queue_directory / "q/.ctq/log")
    file_env.create_flag_file("go")
    wait_until(lambda: not file_env.get_pending())
    result = file_env.run_ctq("log", "q", exit_code=None)
    assert "slow" in result.stdout
    assert "missing" in result.stderr


def test_worker_notices_lines_from_writer_that_keeps_file_open(file_env):
    file_env.enqueue_objects("first")
    start_worker(file_env, "q")
    wait_until(lambda: file_env.read_trace() and file_env.get_status()["ticket"] is None)
    with open(file_env.queue_directory / "q/queue0", "a", buffering=1) as queue_file:
        # By the second line, a compaction has replaced the file.
        for name in ("second", "third"):
            queue_file.write(f"u|1|t|{name}\n")
            wait_until(lambda: name in file_env.read_trace() and file_env.get_status()["ticket"] is None)


def test_worker_waits_for_missing_directory_without_creating_it(file_env):
    file_env.run_worker("--all", "--", "true", exit_code=None)
    assert not file_env.queue_directory.exists()
    start_worker(file_env, "--all")
    file_env.enqueue_objects("slow")
    wait_until(file_env.read_trace)
    file_env.queue_directory.rename(file_env.home / "unmounted")
    file_env.create_flag_file("go")
    unmounted_option = f"--dir={file_env.home / 'unmounted'}"
    wait_until(lambda: not file_env.run_ctq("barrier", "list", unmounted_option).stdout.count("slow"))
    assert not file_env.queue_directory.exists()
    (file_env.home / "unmounted").rename(file_env.queue_directory)
    file_env.enqueue_objects("later")
    wait_until_finished(file_env, "later")


def test_enqueue_waits_for_holder_of_read_lease(file_env):
    file_env.enqueue_objects("a")
    # SIGIO announces that another process wants the lease broken, and by default ends its holder.
    hold_lease = (
        "import fcntl, signal; queue_file = open('queues/q/queue0');"
        "fcntl.fcntl(queue_file, fcntl.F_SETLEASE, fcntl.F_RDLCK); open('leased', 'w'); signal.pause()"
    )
    file_env.start_process(sys.executable, "-c", hold_lease)
    wait_until((file_env.home / "leased").exists)
    file_env.enqueue_objects("b")
    assert file_env.get_pending() == ["a", "b"]


def test_delayed_entries_ignore_capacity(env):
    env.write_config("[queues.q]\ncapacity = 1\n")
    env.enqueue_objects("a")
    env.run_ctq("enqueue", "q", "t", "b", "c", "--delay", "1h")
    env.run_ctq("enqueue", "q", "t", "d", "--at", "2001-01-01", exit_code=75)
