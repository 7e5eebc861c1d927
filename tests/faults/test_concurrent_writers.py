"""Stops an enqueue at its sync, to check what other processes can do meanwhile."""

import errno
import fcntl
import struct
import threading

from scenarios import PROCEED, run_stepped
from support.programs import wait_until

ENQUEUE_COMMAND = ["ctq", "enqueue", "q", "t", "b"]


def lock_queue_mutex(format_file):
    fcntl.fcntl(format_file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 1, 0))


def has_lock_waiter(inode):
    with open("/proc/locks") as locks:
        return any("->" in line and f":{inode} " in line for line in locks)


def run_contended_enqueue(env, handle_sync):
    """Makes an enqueue wait for the queue mutex. `handle_sync` returns the action for its sync."""
    format_path = env.queue_directory / "q/.ctq/format"
    with open(format_path, "r+b") as format_file:
        lock_queue_mutex(format_file)

        def unlock_for_waiter():
            wait_until(lambda: has_lock_waiter(format_path.stat().st_ino))
            format_file.close()

        unlocker = threading.Thread(target=unlock_for_waiter)
        unlocker.start()
        result = run_stepped(env, ENQUEUE_COMMAND, lambda step: handle_sync() if step.call == "fsync" else PROCEED)
        unlocker.join()
    return result


def test_contended_enqueue_syncs_without_mutex(file_env):
    def append_and_proceed():
        file_env.enqueue_objects("c")
        return PROCEED

    file_env.enqueue_objects("a")
    exit_code, message = run_contended_enqueue(file_env, append_and_proceed)
    assert exit_code == 0, message
    assert file_env.get_pending() == ["a", "b", "c"]


def test_failed_sync_erases_only_own_lines(file_env):
    def append_and_fail():
        file_env.enqueue_objects("c")
        return errno.EIO

    file_env.enqueue_objects("a")
    assert run_contended_enqueue(file_env, append_and_fail)[0] == 74
    assert file_env.get_pending() == ["a", "c"]
    assert file_env.run_ctq("failed", "q", "--rejected").stdout == ""


def test_failed_sync_reports_lines_that_a_reader_has_taken(file_env):
    def dequeue_and_fail():
        file_env.run_ctq("dequeue", "q", "--ticket", 1)
        return errno.EIO

    file_env.enqueue_objects("a")
    exit_code, message = run_contended_enqueue(file_env, dequeue_and_fail)
    assert exit_code == 74
    assert "they may still run" in message
    file_env.run_ctq("release", "q", 1, "--remove")
    assert file_env.get_pending() == []
