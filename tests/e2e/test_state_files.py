"""State files that are deleted, zeroed or truncated are rebuilt or reported, and never read as empty."""

import os
import shutil

import pytest
from support.programs import wait_until


def delete_file(path):
    path.unlink()


def zero_file(path):
    path.write_bytes(bytes(path.stat().st_size))


def empty_file(path):
    path.write_bytes(b"")


def cut_last_line(path):
    os.truncate(path, path.stat().st_size - 3)


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


with_each_damage = pytest.mark.parametrize(
    "damage_file", [delete_file, zero_file, empty_file, cut_last_line, drop_last_line]
)


def get_state_path(env, name):
    return env.queue_directory / "q/.ctq" / name


def fail_objects(env, *objects):
    env.enqueue_objects(*objects)
    env.run_worker("q", "-j1", "--attempts", 1, "--", "false", exit_code=1)


def get_findings(env):
    return env.run_ctq("status", "--check", exit_code=1).stdout


def make_due(env):
    """Moves the due times of the delayed files into the past."""
    for path in get_state_path(env, "delayed").iterdir():
        path.rename(path.with_name(f"1-{path.name}"))
    get_state_path(env, "due").write_text("")


@with_each_damage
def test_loss_in_failed_list_is_reported_until_list_is_emptied(file_env, damage_file):
    fail_objects(file_env, "a", "b")
    damage_file(get_state_path(file_env, "failed"))
    assert "of the failed list were lost" in get_findings(file_env)
    assert "of the failed list were lost" in file_env.run_ctq("failed", "q").stderr

    fail_objects(file_env, "c")
    file_env.run_ctq("retry", "q")
    assert "c" in file_env.get_pending()
    assert file_env.run_ctq("failed", "q").stderr.count("of the failed list were lost") == 1
    file_env.run_ctq("status", "--check", exit_code=1)

    file_env.run_ctq("cancel", "q", "--failed", "--all")
    file_env.run_ctq("status", "--check")


def test_deleted_failed_list_can_be_acknowledged_at_once(file_env):
    fail_objects(file_env, "a")
    delete_file(get_state_path(file_env, "failed"))
    file_env.run_ctq("cancel", "q", "--failed", "--all")
    file_env.run_ctq("status", "--check")


@with_each_damage
def test_damaged_pause_keeps_queue_paused_until_resume(file_env, damage_file):
    file_env.enqueue_objects("a")
    file_env.run_ctq("pause", "q")
    damage_file(get_state_path(file_env, "pause"))
    assert "ctq resume q" in get_findings(file_env)
    assert "/pause" in file_env.run_worker("q", "--", "touch", exit_code=None).stderr
    assert file_env.get_pending() == ["a"]
    file_env.run_ctq("resume", "q")
    file_env.run_ctq("status", "--check")


@pytest.mark.parametrize("damage_file", [delete_file, zero_file, empty_file])
def test_damaged_format_file_hides_no_state_and_is_rebuilt(file_env, damage_file):
    fail_objects(file_env, "a")
    damage_file(get_state_path(file_env, "format"))
    assert [event["object"] for event in file_env.get_records("log", "q")] == ["a"]
    assert [event["object"] for event in file_env.get_records("failed", "q")] == ["a"]
    assert "/format is" in get_findings(file_env)
    assert "/format is" in file_env.run_ctq("retry", "q").stderr
    file_env.run_ctq("status", "--check")


@with_each_damage
def test_damaged_due_file_is_rebuilt(file_env, damage_file):
    file_env.run_ctq("enqueue", "q", "t", "later", "--delay", "1h")
    file_env.run_ctq("enqueue", "q", "t", "soon", "--delay", "200ms")
    damage_file(get_state_path(file_env, "due"))
    wait_until(lambda: file_env.get_pending() == ["soon"])
    file_env.run_worker("q", "--", file_env.write_script('trace "$1"'))
    assert file_env.read_trace() == ["soon"]
    assert get_state_path(file_env, "due").read_text().endswith("\n")


def test_outdated_due_file_is_reported_and_rebuilt(file_env):
    file_env.run_ctq("enqueue", "q", "t", "later", "--delay", "2h")
    old_bound = get_state_path(file_env, "due").read_bytes()
    file_env.run_ctq("enqueue", "q", "t", "sooner", "--delay", "1h")
    get_state_path(file_env, "due").write_bytes(old_bound)
    assert "/due is outdated" in get_findings(file_env)
    file_env.run_ctq("release", "q", "--stuck")
    file_env.run_ctq("status", "--check")


@with_each_damage
def test_damaged_delayed_file_delivers_only_intact_lines(file_env, damage_file):
    file_env.run_ctq("enqueue", "q", "t", "first", "4211", "--delay", "1h")
    damage_file(next(get_state_path(file_env, "delayed").iterdir()))
    assert "delayed" in get_findings(file_env)

    make_due(file_env)
    assert "rejected list" in file_env.run_worker("q", "--", file_env.write_script('trace "$1"')).stderr
    assert file_env.read_trace() == (["first"] if damage_file in (cut_last_line, drop_last_line) else [])
    assert "delayed" in file_env.run_ctq("failed", "q", "--rejected").stdout
    assert "rejected" in get_findings(file_env)
    file_env.run_ctq("cancel", "q", "--all", "--rejected")
    file_env.run_ctq("status", "--check")


def test_deleted_delayed_directory_is_reported(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "--delay", "1h")
    file_env.run_ctq("enqueue", "q", "t", "b", "--delay", "2h")
    shutil.rmtree(get_state_path(file_env, "delayed"))
    assert "2 delayed enqueues are missing" in get_findings(file_env)
    file_env.run_ctq("release", "q", "--stuck")
    assert "2 delayed enqueues are missing" in file_env.run_ctq("failed", "q", "--rejected").stdout


def test_cancel_does_not_complete_partial_delayed_line(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "b", "4211", "--delay", "1h")
    cut_last_line(next(get_state_path(file_env, "delayed").iterdir()))
    file_env.run_ctq("cancel", "q", "--object", "a")
    make_due(file_env)
    assert file_env.get_pending() == ["b"]
