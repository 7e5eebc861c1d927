"""The exit code of ctq wait comes from the recorded outcomes."""

import subprocess

import pytest
from support.programs import wait_until
from support.pruning import prune_cancel_before_successes, prune_history, release_both_tickets


def enqueue_with_ticket(env, ticket, *objects):
    env.run_ctq("enqueue", "q", "t", *objects, "--ticket", ticket)


def fail_all(env):
    env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)


def test_failure_counts_after_request_has_failed_under_another_ticket(env):
    for ticket in ("first", "second"):
        enqueue_with_ticket(env, ticket, "a")
        fail_all(env)
    env.run_ctq("wait", "q", "--ticket", "first", exit_code=1)


def test_later_success_counts_for_its_object_but_not_for_another_ticket(env):
    enqueue_with_ticket(env, "first", "a")
    fail_all(env)
    enqueue_with_ticket(env, "second", "a")
    env.run_worker("q", "--", "true")
    env.run_ctq("wait", "q", "--ticket", "first", exit_code=1)
    env.run_ctq("wait", "q", "--object", "a")


def test_failure_that_was_retried_counts_as_success(env):
    enqueue_with_ticket(env, "1700000000000", "a")
    enqueue_with_ticket(env, "duplicate", "a")
    fail_all(env)
    env.run_ctq("retry", "q")
    env.run_ctq("wait", "q", "--ticket", "1700000000000", "--timeout", "10ms", exit_code=75)
    env.run_worker("q", "--", "true")
    env.run_ctq("wait", "q", "--ticket", "1700000000000")
    env.run_ctq("wait", "q", "--ticket", "duplicate")


def test_cancelled_entry_counts_until_it_is_restored_and_released(env):
    enqueue_with_ticket(env, "first", "a", "b")
    env.run_ctq("cancel", "q", "--object", "a")
    env.run_ctq("dequeue", "q", "--", "cat")
    assert "first|t|a failed or was cancelled" in env.run_ctq("wait", "q", "--ticket", "first", exit_code=1).stderr
    env.run_ctq("retry", "q", "--cancelled")
    env.run_ctq("dequeue", "q", "--", "cat")
    env.run_ctq("wait", "q", "--ticket", "first")


@pytest.mark.parametrize("options", [[], ["--task", "t", "--since", "2999-01-01"]])
def test_earlier_cancel_is_out_of_scope(file_env, options):
    file_env.enqueue_objects("a")
    file_env.run_ctq("cancel", "q", "--all")
    file_env.run_ctq("wait", "q", *options)


def test_lost_history_is_not_a_success(file_env):
    enqueue_with_ticket(file_env, "first", "a")
    file_env.run_ctq("cancel", "q", "--all")
    for log in (file_env.queue_directory / "q/.ctq/log").glob("*.log"):
        log.unlink()
    assert "damaged" in file_env.run_ctq("wait", "q", "--ticket", "first", exit_code=65).stderr


def test_pruned_history_is_not_a_success(env):
    enqueue_with_ticket(env, "first", "a")
    env.run_ctq("cancel", "q", "--all")
    env.write_config('[queues.q]\nkeep_history = "1ms"')
    env.enqueue_objects("b")
    env.run_ctq("cancel", "q", "--all")
    assert "may have been pruned" in env.run_ctq("wait", "q", "--ticket", "first", exit_code=65).stderr


@pytest.mark.parametrize(
    "selection, exit_code",
    [
        (["--ticket", "first"], 65),
        (["--task", "t"], 65),
        (["--match", "*"], 65),
        (["--since", "1d"], 65),
        (["--ticket", "second"], 0),
        (["--object", "b"], 0),
        ([], 0),
    ],
)
def test_pruned_cancel_counts_only_for_its_selection(file_env, selection, exit_code):
    prune_cancel_before_successes(file_env)
    file_env.run_ctq("wait", "q", *selection, exit_code=exit_code)


def test_pruned_cancel_is_remembered_by_later_pruning(env):
    prune_cancel_before_successes(env)
    prune_history(env)
    release_both_tickets(env)
    assert "a cancel of one may have been pruned" in env.run_ctq("wait", "q", "--ticket", "first", exit_code=65).stderr
    env.run_ctq("wait", "q", "--ticket", "second")


def test_pruned_cancel_is_exported_and_imported(env):
    prune_cancel_before_successes(env)
    with open(env.home / "export", "wb") as export_file:
        env.run_ctq("export", "q", stdout=export_file)
    env.run_ctq("delete", "q", "--force")
    env.run_ctq("import", "export")
    env.run_ctq("wait", "q", "--ticket", "first", exit_code=65)
    env.run_ctq("wait", "q", "--ticket", "second")


@pytest.mark.parametrize("content", [b"", bytes(100)], ids=["truncated", "zeroed"])
def test_corrupt_filter_of_pruned_entries_is_not_a_success(file_env, content):
    prune_cancel_before_successes(file_env)
    next(file_env.queue_directory.glob("q/.ctq/history-pruned-*")).write_bytes(content)
    file_env.run_ctq("wait", "q", "--ticket", "first", exit_code=65)


def test_entry_that_leaves_without_record_is_not_a_success(file_env):
    file_env.write_queue_files(queue0="ana|first|t|a\n")
    waiter = file_env.start_process("ctq", "wait", "q", stderr=subprocess.PIPE)
    # The waiter sleeps only after it has seen the entry.
    wait_until(lambda: "nanosleep" in open(f"/proc/{waiter.pid}/wchan").read())
    (file_env.queue_directory / "q/queue0").unlink()
    assert "without a recorded outcome" in waiter.communicate(timeout=20)[1]
    assert waiter.returncode == 65


def test_timeout_applies_to_history_search(file_env):
    file_env.enqueue_objects(*(f"{number:02000}" for number in range(2500)))
    file_env.run_ctq("dequeue", "q", "--", "wc", "-l")
    result = file_env.run_ctq("wait", "q", "--task", "t", "--timeout", "1ms", exit_code=75)
    assert "history has not been searched completely" in result.stderr
