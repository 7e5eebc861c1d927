"""Simulates SIGKILL and power loss at every file-system call of sealing, pruning and the format 1 upgrade."""

import shutil
import signal

import pytest
from disk import DiskModel, restore_image
from scenarios import PROCEED, run_stepped, sample_cases
from support.programs import SOURCE_DIRECTORY, wait_until
from support.pruning import release_both_tickets
from test_crashes import collect_crash_states


def read_logged_objects(env):
    """Returns (objects, stderr) of `ctq log`, and asserts that no segment is reported as corrupt or missing."""
    result = env.run_ctq("log", "q")
    assert "segment" not in result.stderr
    return [name for line in result.stdout.splitlines() if (name := line.split()[1]) != "-"], result.stderr


def load_format_1(env):
    shutil.copytree(
        SOURCE_DIRECTORY / "tests/data/format-1", env.queue_directory, ignore=shutil.ignore_patterns("held")
    )


def restore_crash_images(env, command):
    for image, succeeded in sample_cases(dict.fromkeys(state[:2] for state in collect_crash_states(env, command))):
        restore_image(image, env.queue_directory)
        yield succeeded


def test_sealing_format_1_logs_neither_loses_nor_duplicates_events(file_env):
    load_format_1(file_env)
    initial_objects = read_logged_objects(file_env)[0]
    for succeeded in restore_crash_images(file_env, ["ctq", "resume", "q"]):
        assert read_logged_objects(file_env)[0] == initial_objects
        assert not succeeded or file_env.get_records("log", "q", "--outcome", "resumed")
        file_env.run_ctq("pause", "q")
        assert read_logged_objects(file_env)[0] == initial_objects
        assert not list(file_env.queue_directory.glob("q/.ctq/history*"))


def test_pruning_always_records_marker(file_env):
    load_format_1(file_env)
    initial_objects = read_logged_objects(file_env)[0]
    file_env.write_config('[queues.q]\nkeep_history = "1s"')
    for _ in restore_crash_images(file_env, ["ctq", "cancel", "q", "--object", "absent"]):
        objects, warning = read_logged_objects(file_env)
        assert objects == ([] if "was pruned" in warning else initial_objects)
    assert "was pruned" in warning


def test_pruning_never_forgets_cancel(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "--ticket", "first")
    file_env.run_ctq("cancel", "q", "--all")
    config_path = file_env.write_config('[queues.q]\nkeep_history = "1ms"')
    for _ in restore_crash_images(file_env, ["ctq", "cancel", "q", "--object", "absent"]):
        config_path.unlink(missing_ok=True)
        release_both_tickets(file_env)
        exit_code = file_env.run_ctq("wait", "q", "--ticket", "first", exit_code=None).returncode
        assert exit_code in (1, 65)
    assert exit_code == 65


def test_entry_of_interrupted_undo_is_delivered_once(file_env):
    file_env.enqueue_objects("a")
    file_env.run_ctq("cancel", "q", "--all")
    undo_command = ["ctq", "retry", "q", "--cancelled"]
    for _ in restore_crash_images(file_env, undo_command):
        file_env.run_command(*undo_command)
        assert len(file_env.run_ctq("dequeue", "q", "--", "cat").stdout.splitlines()) == 1


def test_delayed_entry_that_is_made_due_is_never_lost(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "b", "--delay", "1h")
    for _ in restore_crash_images(file_env, ["ctq", "retry", "q", "--object", "a"]):
        delayed_objects = [record["object"] for record in file_env.get_records("peek", "q", "--waiting")]
        assert {*file_env.get_pending(), *delayed_objects} == {"a", "b"}


@pytest.mark.parametrize("command", [["ctq", "cancel", "q", "--all"], ["ctq", "dequeue", "q", "--", "cat"]])
def test_no_entry_is_removed_without_event(file_env, command):
    file_env.enqueue_objects("a", "b")
    for _ in restore_crash_images(file_env, command):
        assert {*file_env.get_pending(), *read_logged_objects(file_env)[0]} == {"a", "b"}


def test_killed_worker_loses_no_outcome(file_env):
    file_env.enqueue_objects("a", "b")
    states = collect_crash_states(file_env, ["ctq-worker", "q", "-j1", "--", "true"])
    for image in sample_cases(
        dict.fromkeys(image for image, succeeded, _, has_power in states if has_power or succeeded)
    ):
        restore_image(image, file_env.queue_directory)
        assert {*file_env.get_pending(), *read_logged_objects(file_env)[0]} == {"a", "b"}


def test_cancel_with_running_worker_loses_no_entry(file_env):
    file_env.enqueue_objects("running", "a", "b")
    worker = file_env.start_process(
        "ctq-worker", "q", "-j1", "--", file_env.write_script("trace in; wait_for_file never")
    )
    wait_until(lambda: file_env.read_trace() and file_env.get_status()["running"][0]["pid"])
    worker.send_signal(signal.SIGSTOP)
    states = collect_crash_states(file_env, ["ctq", "cancel", "q", "--object", "a"])
    worker.kill()
    worker.wait()
    for image, succeeded in sample_cases(dict.fromkeys(state[:2] for state in states)):
        restore_image(image, file_env.queue_directory)
        pending = file_env.get_pending()
        assert pending == ["running", "b"] or (pending == ["running", "a", "b"] and not succeeded)
        assert "a" in pending + read_logged_objects(file_env)[0]


def test_delete_is_atomic(file_env):
    file_env.enqueue_objects("a")
    for succeeded in restore_crash_images(file_env, ["ctq", "delete", "q", "--force"]):
        assert file_env.run_ctq("list").stdout == "" or (file_env.get_pending() == ["a"] and not succeeded)


def test_kill_during_a_bulk_release_leaves_a_valid_chain(file_env):
    entry_count = 500
    file_env.enqueue_objects(*(f"{n:010000}" for n in range(entry_count)))
    file_env.run_ctq("dequeue", "q", "--ticket", 1)
    disk = DiskModel(file_env.queue_directory)
    images = {}

    def record_image(step):
        if step.call in ("renameat", "unlinkat"):
            disk.record_versions()
            images[disk.get_image_after_kill()] = None
        return PROCEED

    assert run_stepped(file_env, ["ctq", "release", "q", 1, "--remove"], record_image)[0] == 0
    disk.close()
    assert len(list(file_env.queue_directory.glob("q/.ctq/log/*.zst"))) > 2
    for image in sample_cases(images):
        restore_image(image, file_env.queue_directory)
        file_env.run_ctq("pause", "q")
        event_count = int(file_env.run_ctq("verify").stdout.split()[1])
        assert event_count == entry_count + 1 or file_env.get_status()["pending"] == entry_count
