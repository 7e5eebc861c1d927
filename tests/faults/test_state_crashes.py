"""No crash makes intact state look damaged or changes an entry's age, and no stopped command blocks another queue."""

import pytest
from disk import restore_image
from scenarios import PROCEED, get_queue_state, run_stepped, sample_cases
from test_crashes import collect_crash_states


def restore_each_crash_state(env, *command):
    """Restores each distinct state that a crash of `command` can leave, and yields whether the command had ended."""
    states = collect_crash_states(env, list(command))
    images = {(get_queue_state(image), succeeded): image for image, succeeded, _, _ in states}
    for (_, succeeded), image in sample_cases(images.items()):
        restore_image(image, env.queue_directory)
        yield succeeded


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_crash_leaves_valid_pause_or_none(file_env, command):
    file_env.enqueue_objects("a")
    if command == "resume":
        file_env.run_ctq("pause", "q")
    for succeeded in restore_each_crash_state(file_env, "ctq", command, "q"):
        result = file_env.run_ctq("status", "q")
        assert "/pause" not in result.stdout + result.stderr
        assert not succeeded or ("paused" in result.stdout) == (command == "pause")


def test_crash_during_compaction_keeps_enqueue_times(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a", "b", "--ticket", 1000000000000)
    for _ in restore_each_crash_state(file_env, "ctq", "cancel", "q", "--object", "a"):
        assert file_env.get_status()["oldest_seconds"] < 3600


def test_stopped_delete_blocks_no_other_queue(file_env):
    file_env.enqueue_objects()

    def use_other_queue(step):
        if step.call in ("renameat", "mkdirat", "fsync"):
            queue = f"other{step.number}"
            file_env.run_ctq("enqueue", queue, "t", "a", timeout=20)
            file_env.run_worker("--all", "--", "true", timeout=20)
            assert file_env.get_pending(queue) == []
        return PROCEED

    exit_code, message = run_stepped(file_env, ["ctq", "delete", "q"], use_other_queue)
    assert exit_code == 0, message
