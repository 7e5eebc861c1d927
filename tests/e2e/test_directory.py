"""The queue directory: concurrent use by DSpace, external edits, and access by several accounts."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import dspace
from support.marks import needs_namespaces, needs_root
from support.programs import BUILD_DIRECTORY, IS_SANITIZED, parse_objects, snapshot_tree, wait_until


def test_ticket_blocks_dspace_reader_but_not_dspace_writers(file_env):
    directory = file_env.queue_directory / "q"
    file_env.enqueue_objects("a")
    file_env.run_ctq("dequeue", "q", "--ticket", 1)
    dspace.enqueue_line(directory, "d|1700000000000|t|b")
    assert dspace.drain_queue(directory) == []
    file_env.run_ctq("release", "q", 1, "--remove")
    assert (directory / "queue1").read_text() == ""
    assert dspace.drain_queue(directory) == ["b"]


@pytest.mark.parametrize(
    "command", [["enqueue", "q", "t", "--objects", "-"], ["cancel", "q", "--object", "z"], ["release", "--stuck"]]
)
def test_modifying_command_closes_file_number_gaps(file_env, command):
    file_env.write_queue_files(queue2="u|1|t|a\n", queue7="u|1|t|b\n")
    file_env.run_ctq(*command)
    assert dspace.drain_queue(file_env.queue_directory / "q") == ["a", "b"]


def test_dspace_lock_is_removed_only_on_request(file_env):
    file_env.write_queue_files(lock0="", queue0="u|1700000000001|removeaip|a\nu|1700000000002|t|10673/4")
    file_env.enqueue_objects("a", "b")
    dequeue_result = file_env.run_ctq("dequeue", "q", "--", "cat")
    assert parse_objects(dequeue_result.stdout) == ["b"]
    assert "--dspace-locks" in dequeue_result.stderr
    assert "--dspace-locks" in file_env.run_ctq("release", "--stuck", "--older-than", 0, exit_code=75).stderr
    file_env.run_ctq("release", "q", "--dspace-locks", "--dry-run")
    assert file_env.get_status()["dspace_locks"][0]["name"] == "lock0"
    file_env.run_ctq("release", "q", "--dspace-locks")
    assert [entry["tasks"] for entry in file_env.get_records("peek", "q")] == [["removeaip"], ["t"]]
    assert file_env.run_ctq("failed", "q", "--rejected").stdout == "u|1700000000002|t|10673/4\n"


def test_file_unlocked_during_ticket_preserves_entry_order(file_env):
    file_env.write_queue_files(
        queue0="u|1700000000002|put|a\nu|1700000000003|t|b\n", lock1="", queue1="u|1700000000001|removeaip|a\n"
    )
    assert parse_objects(file_env.run_ctq("dequeue", "q", "--ticket", 1).stdout) == ["b"]
    (file_env.queue_directory / "q/lock1").unlink()
    file_env.run_ctq("release", "q", 1, "--remove")
    assert [entry["tasks"] for entry in file_env.get_records("peek", "q")] == [["removeaip"], ["put"]]


def test_running_entry_is_recorded_when_dspace_locks_its_object(file_env):
    file_env.enqueue_objects("a")
    worker = file_env.start_process(
        "ctq-worker", "q", "-j2", "--", file_env.write_script("trace ran; wait_for_file go"), stderr=subprocess.PIPE
    )
    wait_until(file_env.read_trace)
    file_env.write_queue_files(lock1="", queue1="u|1|other|a\n")
    assert "lock1" in worker.stderr.readline()
    file_env.create_flag_file("go")
    assert worker.wait(20) == 0
    assert file_env.get_status()["pending"] == 1


def test_dequeue_waits_for_recent_dspace_lock(file_env):
    file_env.enqueue_objects("a")
    (file_env.queue_directory / "q/lock0").touch()
    os.utime(file_env.queue_directory / "q/lock0", (time.time() + 60,) * 2)
    reader = file_env.start_process("ctq", "dequeue", "q", stdout=subprocess.PIPE)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{reader.pid}/wchan").read_text())
    (file_env.queue_directory / "q/lock0").unlink()
    assert parse_objects(reader.communicate()[0]) == ["a"]


def test_new_line_is_not_appended_to_torn_line(file_env):
    file_env.enqueue_objects()
    line = "ana|1700000000000|transmitaip|10673/4211"
    file_env.enqueue_objects("marker")
    for torn_length in range(1, len(line) + 1):
        file_env.write_queue_files(queue0=line[:torn_length])
        os.link(file_env.queue_directory / "q/.ctq/writer", file_env.queue_directory / "q/lock0")
        assert file_env.get_pending() == []
        file_env.enqueue_objects("new")
        assert dspace.drain_queue(file_env.queue_directory / "q") == ["new"]
    assert file_env.get_status()["rejected"] == len(line)


def test_each_entry_is_delivered_once_with_concurrent_dspace(file_env):
    file_env.enqueue_objects()
    mock_dspace = [sys.executable, dspace.__file__]
    writers = [
        file_env.start_process(*mock_dspace, "write", file_env.queue_directory / "q", f"d{n}", 200, "acknowledged")
        for n in range(4)
    ]
    reader = file_env.start_process(*mock_dspace, "read", file_env.queue_directory / "q", "trace")
    ctq_objects = []
    while any(writer.poll() is None for writer in writers):
        ctq_objects.append(f"c{len(ctq_objects)}")
        file_env.enqueue_objects(ctq_objects[-1])
        file_env.run_ctq("dequeue", "q", "--limit", 20, "--", "sh", "-c", "cut -d'|' -f4 >> trace")
    file_env.create_flag_file("trace.stop")
    assert reader.wait() == 0
    file_env.run_ctq("release", "--stuck")
    delivered = file_env.read_trace() + dspace.drain_queue(file_env.queue_directory / "q")
    assert sorted(delivered) == sorted(ctq_objects + (file_env.home / "acknowledged").read_text().split())


def test_writer_holds_no_lock_while_reading_input(file_env):
    file_env.enqueue_objects("a")
    slow_writer = file_env.start_process("ctq", "enqueue", "q", "t", "--objects", "-", stdin=subprocess.PIPE)
    print("b", file=slow_writer.stdin, flush=True)
    file_env.enqueue_objects("c")
    assert dspace.drain_queue(file_env.queue_directory / "q") == ["a", "c"]
    slow_writer.communicate()
    assert file_env.get_pending() == ["b"]


def test_read_only_commands_modify_no_file(file_env):
    file_env.write_queue_files(queue1="u|1|t|a\nbad\nu|1|removeaip|b", lock4="")
    snapshot = snapshot_tree(file_env.queue_directory)
    for command in (["list"], ["peek", "q"], ["status"], ["failed", "q"], ["log", "q"], ["barrier", "list"]):
        file_env.run_ctq(*command)
    assert snapshot_tree(file_env.queue_directory) == snapshot


def replace_entries_externally(directory):
    (directory / "lock0").unlink()
    dspace.drain_queue(directory)
    dspace.enqueue_line(directory, "u|1|t|x")
    dspace.enqueue_line(directory, "u|1|t|y")


@pytest.mark.parametrize(
    "modify_queue, expected_objects",
    [
        (replace_entries_externally, ["x", "y"]),
        (lambda directory: (directory / "queue0").write_text("u|1|t|x\nu|1|t|a\nu|1|t|b\n"), ["x", "a", "b"]),
        (lambda directory: (directory / "queue0").write_text("u|1|t|a\nu|1|t|b\nu|1|t|x\n"), ["x"]),
        (lambda directory: (directory / "queue0").write_text(""), []),
        (lambda directory: (directory / "lock0").unlink(), []),
        (lambda directory: (directory / "lock0").write_text(""), []),
        (lambda directory: shutil.rmtree(directory / ".ctq"), ["a", "b"]),
        (lambda directory: (directory / ".ctq/journal").write_bytes(b"\0" * 99), ["a", "b"]),
        (lambda directory: (directory / ".ctq/format").write_bytes(b"\0" * 13), []),
    ],
)
def test_release_after_external_edit_removes_no_undelivered_entry(file_env, modify_queue, expected_objects):
    file_env.write_queue_files(queue0="u|1|t|a\nu|1|t|b\n")
    file_env.run_ctq("dequeue", "q", "--ticket", 1)
    modify_queue(file_env.queue_directory / "q")
    file_env.enqueue_objects("later")
    assert file_env.run_ctq("release", "q", 1, "--remove", exit_code=None).returncode in (0, 66)
    assert dspace.drain_queue(file_env.queue_directory / "q") == expected_objects + ["later"]


def test_edit_after_worker_crash_repeats_entries_but_loses_none(file_env):
    file_env.enqueue_objects("a", "b", "c")
    file_env.run_worker("q", "-j1", "--", file_env.write_script('[ "$1" != b ] || kill -9 $PPID'), exit_code=-9)
    assert file_env.get_pending() == ["b", "c"]
    queue = file_env.queue_directory / "q/queue0"
    queue.write_text("u|1|t|x\n" + queue.read_text())
    assert parse_objects(file_env.run_ctq("dequeue", "q").stdout) == ["x", "a", "b", "c"]


def test_newer_format_is_rejected_and_unmodified(file_env):
    file_env.enqueue_objects("a")
    (file_env.queue_directory / "q/.ctq/format").write_text("ctq format 4\n")
    snapshot = snapshot_tree(file_env.queue_directory)
    for command in (
        ["enqueue", "q", "t", "b"],
        ["dequeue", "q"],
        ["release", "q", 1],
        ["release", "--stuck"],
        ["peek", "q"],
    ):
        assert "upgrade" in file_env.run_ctq(*command, exit_code=78).stderr
    assert snapshot_tree(file_env.queue_directory) == snapshot


@pytest.mark.parametrize("name", ["q", "q/queue0", "q/.ctq", "q/.ctq/format", "q/.ctq/journal"])
def test_symlink_is_rejected(file_env, name):
    file_env.enqueue_objects("a")
    target = file_env.home / "elsewhere"
    link = file_env.queue_directory / name
    link.rename(target) if link.exists() else target.touch()
    link.symlink_to(target)
    snapshot = target.read_bytes() if target.is_file() else snapshot_tree(target)
    for command in (["enqueue", "q", "t", "b"], ["dequeue", "q"]):
        assert "symlink" in file_env.run_ctq(*command, exit_code=74).stderr
    assert snapshot == (target.read_bytes() if target.is_file() else snapshot_tree(target))


def test_repeated_cycles_leave_no_temporary_files(file_env):
    file_env.write_script(
        """
        for n in $(seq "$1"); do
            ctq enqueue q t a b
            timeout -s KILL 0.00$((n % 4 + 1)) ctq dequeue q --limit 1 -- cat
            ctq dequeue q --ticket $n && ctq enqueue q t c && ctq release q $n --remove
            ctq dequeue q -- cat && ctq dequeue q --ticket $n
        done >/dev/null 2>&1; true"""
    )
    file_env.run_command("./task", 30 if IS_SANITIZED else 1000, timeout=600)
    assert file_env.get_pending() == []
    sizes = [
        len(content or b"")
        for path, (content, _) in snapshot_tree(file_env.queue_directory).items()
        if path.suffix != ".log"
    ]
    assert len(sizes) < 15
    assert sum(sizes) < 10000


class SharedDirectory:
    """A directory that Tomcat owns and shares with an operator through a group. It has no setgid bit."""

    def __init__(self, env):
        self.env = env
        env.queue_directory.mkdir(mode=0o770)
        env.queue_directory.chmod(0o770)
        os.chown(env.queue_directory, 4001, 4100)
        shutil.copytree(BUILD_DIRECTORY / "bin", env.home / "bin", ignore=shutil.ignore_patterns("*-*"))
        env.variables["PATH"] = f"{env.home}/bin:/usr/bin"

    def run_ctq(self, uid, *arguments, groups=(4100,), **options):
        return self.env.run_ctq(*arguments, user=uid, group=uid, extra_groups=groups, umask=0o077, **options)


@needs_root
def test_two_accounts_and_root_share_queue_with_umask_077(file_env):
    shared_directory = SharedDirectory(file_env)
    for first_uid, second_uid in ((0, 4001), (4001, 4002), (4002, 0), (4002, 4001)):
        shared_directory.run_ctq(first_uid, "enqueue", "q", "t", "a", "b")
        shared_directory.run_ctq(second_uid, "dequeue", "q", "--ticket", 1, "--limit", 1)
        shared_directory.run_ctq(first_uid, "enqueue", "q", "t", "c")
        shared_directory.run_ctq(first_uid, "release", "q", 1, "--remove")
        shared_directory.run_ctq(first_uid, "barrier", "enter", "k")
        shared_directory.run_ctq(second_uid, "barrier", "exit", "k")
        assert parse_objects(shared_directory.run_ctq(second_uid, "dequeue", "q", "--", "cat").stdout) == ["b", "c"]
    for path in file_env.queue_directory.rglob("*"):
        assert path.stat().st_gid == 4100
        assert path.stat().st_uid != 0
        assert path.stat().st_mode & 0o667 == 0o660


@needs_root
def test_owner_outside_directory_group_preserves_group_access(file_env):
    shared_directory = SharedDirectory(file_env)
    file_env.queue_directory.chmod(0o2770)
    shared_directory.run_ctq(4001, "enqueue", "q", "t", "a", "b", groups=())
    shared_directory.run_ctq(4001, "cancel", "q", "--object", "a", groups=())
    assert parse_objects(shared_directory.run_ctq(4002, "dequeue", "q", "--", "cat").stdout) == ["b"]


@needs_namespaces
def test_reacquired_barrier_is_listed_once_in_other_pid_namespace(file_env):
    owner = file_env.start_process("sleep", 60)
    file_env.run_ctq("barrier", "enter", "k", "--owner", owner.pid)
    owner.kill()
    owner.wait()
    file_env.run_ctq("barrier", "enter", "k")
    assert file_env.run_command("unshare", "--pid", "--fork", "ctq", "barrier", "list").stdout.count("\n") == 1


@needs_root
def test_read_only_commands_need_only_read_access(file_env):
    shared_directory = SharedDirectory(file_env)
    file_env.queue_directory.chmod(0o775)
    file_env.enqueue_objects("a")
    file_env.run_ctq("dequeue", "q", "--ticket", 1)
    for command in (["list"], ["peek", "q"], ["status", "q"], ["failed", "q"], ["log", "q"]):
        assert shared_directory.run_ctq(4003, *command, groups=()).stderr == ""
    assert (
        "Permission denied" in shared_directory.run_ctq(4003, "enqueue", "q", "t", "b", groups=(), exit_code=74).stderr
    )


@needs_root
def test_replacement_that_revokes_owner_access_is_rejected(file_env):
    shared_directory = SharedDirectory(file_env)
    file_env.enqueue_objects("a", "b")
    daemon_uid = 1
    os.chown(file_env.queue_directory / "q/queue0", daemon_uid, 4100)
    shared_directory.run_ctq(4002, "dequeue", "q", "--ticket", 1, "--limit", 1)
    assert "lock out" in shared_directory.run_ctq(4002, "release", "q", 1, "--remove", exit_code=74).stderr
    file_env.run_ctq("release", "q", 1, "--remove")
    assert parse_objects(shared_directory.run_ctq(4002, "dequeue", "q", "--", "cat").stdout) == ["b"]
    assert (file_env.queue_directory / "q/queue0").stat().st_uid == daemon_uid


def test_replacement_preserves_acl(file_env):
    file_env.enqueue_objects("a", "b")
    file_env.run_command("setfacl", "-m", "u:4005:rw", "queues/q/queue0")
    file_env.run_ctq("cancel", "q", "--object", "a")
    assert "user:4005:rw-" in file_env.run_command("getfacl", "-n", "queues/q/queue0").stdout


@needs_namespaces
@pytest.mark.parametrize(
    "holder_command, expected_state",
    [("ctq dequeue q --ticket 1 --owner $$; ./task", "ownerless"), ("ctq dequeue q -- ./task", "running")],
)
def test_holder_in_other_pid_namespace_is_not_considered_dead(file_env, holder_command, expected_state):
    file_env.enqueue_objects("a")
    file_env.write_script("trace holding; wait_for_file go")
    file_env.start_process(
        "unshare",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        holder_command,
        stdout=subprocess.DEVNULL,
    )
    wait_until(file_env.read_trace)
    file_env.run_ctq("release", "--stuck", exit_code=None)
    file_env.run_ctq("dequeue", "q", exit_code=75)
    assert file_env.get_status()["ticket"]["state"] == expected_state
