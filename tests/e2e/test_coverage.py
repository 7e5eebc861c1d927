"""The states of coverage, and the objects that a rolling audit enqueues."""

import pytest
from support.programs import TOOLS_DIRECTORY, wait_until

REPORT_OPTIONS = ["--objects", "-", "--within", "90d"]


def run_task(env, task, *objects, command="true", queue="q", attempts=1):
    env.enqueue_objects(*objects, task=task, queue=queue)
    env.run_worker(queue, "-j1", "--attempts", attempts, "--", command, exit_code=None)


def release_task(env, task, *objects):
    env.enqueue_objects(*objects, task=task)
    env.run_ctq("dequeue", "q", "--", "cat")


def get_states(env, task, *objects, arguments=("q",)):
    """Returns each object's state, or for an unverified object, its reason."""
    env.write_file("inventory", "".join(f"{name}\n" for name in objects))
    *rows, _ = env.get_records("report", *arguments, "--task", task, "--objects", "inventory", "--within", "90d")
    assert [row["state"] == "unverified" for row in rows] == [row["reason"] is not None for row in rows]
    return [row["reason"] or row["state"] for row in rows]


def test_release_verifies_nothing_and_resolves_no_failure(env):
    run_task(env, "fixity", "corrupt", command="false")
    run_task(env, "fixity", "intact")
    release_task(env, "fixity", "corrupt", "intact", "new")
    assert get_states(env, "fixity", "corrupt", "intact", "new") == ["failed", "ok", "released"]
    assert [row["object"] for row in env.get_records("failed", "q")] == ["corrupt"]
    env.run_ctq("enqueue", "q", "fixity", "corrupt", "intact", "new", "unseen", "--unless-done-within", "1d")
    assert env.get_pending() == ["unseen"]


@pytest.mark.parametrize("tasks", ["fixity", "fetch,fixity"])
def test_error_after_success_is_unverified(env, tasks):
    run_task(env, tasks, "a")
    run_task(env, tasks, "a", command="false", attempts=5)
    assert get_states(env, "fixity", "a") == ["error"]


def test_failure_counts_for_later_tasks_of_list_only(env):
    run_task(env, "fetch,fixity,copy", "a")
    run_task(env, "fetch,fixity,copy", "a", command=env.write_script('[ "$CTQ_TASK" != fixity ]'))
    assert [get_states(env, task, "a") for task in ("fetch", "fixity", "copy")] == [["ok"], ["failed"], ["failed"]]
    run_task(env, "copy", "a")
    assert get_states(env, "copy", "a") == ["ok"]


def test_destructive_task_in_any_queue_invalidates_earlier_success(env):
    run_task(env, "removeaip", "recreated", queue="removals")
    run_task(env, "transmitaip", "removed", "removed elsewhere", "recreated", "released")
    run_task(env, "removeaip", "removed", "absent")
    run_task(env, "removeaip", "removed elsewhere", queue="removals")
    release_task(env, "removeaip", "released")
    assert get_states(env, "transmitaip", "removed", "removed elsewhere", "released") == ["destructive_task"] * 3
    assert get_states(env, "transmitaip", "recreated", "absent") == ["ok", "never"]
    assert get_states(env, "removeaip", "removed") == ["ok"]
    env.run_ctq("enqueue", "q", "transmitaip", "removed", "recreated", "--unless-done-within", "1d")
    assert env.get_pending() == ["removed"]


def test_coverage_spans_queues(env):
    run_task(env, "t", "repaired", command="false")
    run_task(env, "t", "first", "broken")
    run_task(env, "t", "second", "repaired", queue="r")
    run_task(env, "t", "broken", command="false", queue="r")
    states = get_states(env, "t", "first", "second", "repaired", "broken", arguments=["q", "r"])
    assert states == ["ok", "ok", "ok", "failed"]


def test_until_ignores_later_events(env):
    run_task(env, "t", "a")
    until = env.get_records("log")[0]["time"]
    run_task(env, "t", "a", command="false")
    run_task(env, "t", "b")
    assert get_states(env, "t", "a", "b", arguments=["q", "--until", until]) == ["ok", "never"]
    assert get_states(env, "t", "a", "b", arguments=["q", "--until", "2999-01-01"]) == ["failed", "ok"]


def test_open_failure_outlives_pruning(env):
    run_task(env, "t", "a", command="false")
    env.write_config('[queues.q]\nkeep_history = "1ms"\n')
    wait_until(lambda: env.run_worker("q", "--", "true") and not env.get_records("log", "q"))
    assert get_states(env, "t", "a") == ["failed"]
    assert [(row["object"], row["resolution"]) for row in env.get_records("report", "--incidents")] == [("a", "open")]


def test_check_fails_after_loss_of_events_until_objects_are_checked_again(file_env):
    check_command = ["report", "q", "--task", "t", *REPORT_OPTIONS, "--check"]
    run_task(file_env, "t", "a", "b")
    file_env.run_ctq(*check_command, input="a\nb\n")
    (log,) = file_env.queue_directory.glob("q/.ctq/log/*.log")
    intact_content = log.read_bytes()
    run_task(file_env, "t", "b", command="false")
    log.write_bytes(intact_content)
    assert get_states(file_env, "t", "a", "b") == ["incomplete_history"] * 2
    file_env.run_ctq(*check_command, input="a\nb\n", exit_code=1)
    file_env.run_ctq("enqueue", "q", "t", "a", "b", "--unless-done-within", "1d")
    file_env.run_worker("q", "--", "true")
    file_env.run_ctq(*check_command, input="a\nb\n")


def test_empty_inventory_is_rejected(env):
    env.enqueue_objects("a")
    assert not env.run_ctq("report", "q", "--task", "t", *REPORT_OPTIONS, input="\n", exit_code=65).stdout
    env.run_ctq("enqueue", "q", "t", "--objects", "/dev/null", "--unless-done-within", "1d", exit_code=65)


def test_metrics_count_each_state(env):
    run_task(env, "a\\b", "x")
    command = ["report", "q", "--task", "a\\b", *REPORT_OPTIONS, "--prometheus", "--check"]
    lines = env.run_ctq(*command, input="x\ny\nz\n", exit_code=1).stdout.splitlines()
    assert [line for line in lines if line.startswith("ctq_coverage_objects")] == [
        f'ctq_coverage_objects{{queue="q",task="a\\\\b",state="{state}"}} {count}'
        for state, count in {"ok": 1, "overdue": 0, "unverified": 0, "never": 2, "failed": 0}.items()
    ]


def test_log_selects_events_by_their_own_task(env):
    run_task(env, "convert,copy", "a", command=env.write_script('[ "$CTQ_TASK" = convert ]'))
    release_task(env, "convert,copy", "b")
    assert [row["outcome"] for row in env.get_records("log", "--task", "copy")] == ["error", "released"]
    assert len(env.get_records("log", "--task", "copy,convert")) == 3


def test_coverage_metrics_pass_promtool(file_env):
    run_task(file_env, "t", "x")
    metrics = file_env.run_ctq("report", "q", "--task", "t", *REPORT_OPTIONS, "--prometheus", input="x\n").stdout
    file_env.run_command(TOOLS_DIRECTORY / "usr/bin/promtool", "check", "metrics", input=metrics)
