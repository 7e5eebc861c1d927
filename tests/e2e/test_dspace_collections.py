"""DSpace tasks on collections and communities, for which the item is the unit of retry. They use the mock launcher."""

import signal
from collections import Counter

import pytest
from support.dspace import read_runs, write_dspace_config, write_repository
from support.programs import wait_until

COLLECTION = "9/100"
ITEMS = [f"9/{number}" for number in range(1, 7)]


def write_collection(env, conditions):
    write_repository(env, children={COLLECTION: ITEMS}, conditions=conditions)


def enqueue_collection(env, task, conditions, extra_config="attempts = 1"):
    write_dspace_config(env, extra_config)
    write_collection(env, conditions)
    env.run_ctq("enqueue", "q", task, COLLECTION, "--ticket", "first")


def count_runs(env, task, file_name="runs"):
    return Counter(run.split()[1] for run in read_runs(env, file_name) if run.split()[0] == task)


def count_runs_without(env, task, excluded_handle, file_name="runs"):
    return {handle: count for handle, count in count_runs(env, task, file_name).items() if handle != excluded_handle}


def get_failures(env):
    return {event["object"]: event for event in env.get_records("failed", "q")}


def get_succeeded_objects(env):
    return sorted(event["object"] for event in env.get_records("log", "q") if event["outcome"] == "success")


def get_wait_status(env, *selection):
    return env.run_ctq("wait", "q", *selection, "--timeout", "200ms", exit_code=None).returncode


def start_blocked_worker(env, task, handle):
    """Returns a worker whose DSpace hangs on `handle`."""
    worker = env.start_process("ctq-worker", "q")
    wait_until(lambda: count_runs(env, task)[handle])
    return worker


@pytest.mark.parametrize("bad_item", ["9/1", "9/3", "9/6"])
def test_unreadable_item_is_retried_alone(env, bad_item):
    enqueue_collection(env, "transmitaip", {bad_item: "crash"}, 'attempts = 3\nbackoff = "0"')
    env.run_worker("q", exit_code=1)
    assert count_runs_without(env, "transmitaip", bad_item) == dict.fromkeys({COLLECTION, *ITEMS} - {bad_item}, 1)
    attempts = [event["attempt"] for event in env.get_records("log", "q", "--object", bad_item)]
    assert attempts == [1, 2, 3]
    assert list(get_failures(env)) == [bad_item]
    assert "FileNotFoundException" in get_failures(env)[bad_item]["reason"]
    assert not env.get_pending()


@pytest.mark.parametrize("selection", [("--ticket", "first"), ("--object", COLLECTION), ()])
def test_repair_of_item_clears_failure(env, selection):
    enqueue_collection(env, "transmitaip", {"9/3": "crash"})
    env.run_worker("q", exit_code=1)
    assert get_wait_status(env, *selection) == 1
    write_collection(env, {})
    env.run_ctq("retry", "q")
    assert env.get_pending() == ["9/3"]
    assert get_wait_status(env, *selection) != 0
    env.run_worker("q")
    assert not get_failures(env)
    assert get_wait_status(env, *selection) == 0


def test_duplicate_of_collection_fails_until_item_is_repaired(env):
    enqueue_collection(env, "vscan", {"9/3": "fail"})
    env.run_ctq("enqueue", "q", "vscan", COLLECTION, "--ticket", "second")
    env.run_worker("q", exit_code=1)
    assert count_runs(env, "vscan")[COLLECTION] == 1
    assert get_wait_status(env, "--ticket", "second") == 1
    write_collection(env, {})
    env.run_ctq("retry", "q")
    env.run_worker("q")
    assert get_wait_status(env, "--ticket", "second") == 0


def test_later_run_on_collection_clears_failure_of_item(env):
    enqueue_collection(env, "vscan", {"9/3": "fail"})
    env.run_worker("q", exit_code=1)
    enqueue_collection(env, "vscan", {})
    env.run_worker("q")
    assert not get_failures(env)


def test_error_of_item_does_not_delay_failure_of_another(env):
    enqueue_collection(env, "vscan", {"9/2": "fail", "9/5": "error"}, "")
    env.run_worker("q", exit_code=1)
    assert list(get_failures(env)) == ["9/2"]
    assert get_wait_status(env, "--ticket", "first") == 75
    write_collection(env, {"9/2": "fail"})
    env.run_worker("q", "--now", exit_code=None)
    assert count_runs(env, "vscan") == dict.fromkeys([COLLECTION, *ITEMS], 1) | {"9/5": 2}
    assert env.get_records("log", "q", "--object", COLLECTION)[-1]["reason"] == "1 of 6 items failed: 9/2"
    assert get_wait_status(env, "--ticket", "first") == 1


@pytest.mark.parametrize("condition", ["crash", "nocommit"])
def test_only_committed_items_succeed(env, condition):
    enqueue_collection(env, "edit", {"9/4": condition})
    env.run_worker("q", exit_code=1)
    good_items = [item for item in ITEMS if item != "9/4"]
    assert get_succeeded_objects(env) == good_items
    assert count_runs(env, "edit", "committed") == dict.fromkeys(good_items, 1)
    assert list(get_failures(env)) == ["9/4"]


def test_items_that_dspace_10_committed_do_not_run_again(file_env):
    enqueue_collection(file_env, "editall", {"9/6": "crash"}, "attempts = 1\ncommits_each_item = true")
    file_env.variables["DSPACE_VERSION"] = "10"
    file_env.run_worker("q", exit_code=1)
    assert count_runs_without(file_env, "editall", "9/6") == dict.fromkeys([COLLECTION, *ITEMS[:5]], 1)
    assert list(get_failures(file_env)) == ["9/6"]


def test_rolled_back_work_on_collection_itself_is_failure(file_env):
    enqueue_collection(file_env, "editall", {"9/4": "crash"})
    file_env.run_worker("q", exit_code=1)
    assert "rolled back" in get_failures(file_env)[COLLECTION]["reason"]


def test_suspended_run_continues_with_remaining_items(file_env):
    enqueue_collection(file_env, "requiredmetadata", {"9/2": "fail", "9/5": "fail"})
    file_env.run_worker("q", exit_code=1)
    assert count_runs(file_env, "requiredmetadata") == dict.fromkeys([COLLECTION, *ITEMS], 1)
    assert sorted(get_failures(file_env)) == ["9/2", "9/5"]
    assert file_env.get_records("log", "q", "--object", COLLECTION)[-1]["reason"].startswith("2 of 6 items failed")


@pytest.mark.parametrize(
    "task, condition, expected_reason",
    [
        ("transmitaip", "crash", "stopped after 2 items, the last being 9/2 (exit 1: Error executing"),
        ("edit", "crash", "and rolled back its work"),
        ("requiredmetadata", "fail", "may be incomplete"),
    ],
)
def test_unlistable_collection_reports_how_far_run_came(file_env, task, condition, expected_reason):
    enqueue_collection(file_env, task, {"9/3": condition})
    file_env.variables["DSPACE_LACKS_NOOP"] = "1"
    file_env.run_worker("q", exit_code=1)
    assert expected_reason in get_failures(file_env)[COLLECTION]["reason"]
    assert get_succeeded_objects(file_env) == ([] if task == "edit" else ["9/1", "9/2"])


def test_destructive_task_does_not_continue_by_item(file_env):
    enqueue_collection(file_env, "purge", {"9/3": "crash"}, "attempts = 1\n[tasks.purge]\ndestructive = true")
    file_env.run_worker("q", exit_code=1)
    assert "stopped after 2 items" in get_failures(file_env)[COLLECTION]["reason"]
    assert len(file_env.read_trace()) == 1


def test_community_continues_with_unreached_collections(file_env):
    children = {
        "9/300": ["9/200", "9/201", "9/103"],
        "9/200": ["9/100"],
        "9/201": ["9/101", "9/102"],
        "9/100": ["9/1", "9/2", "9/3"],
        "9/101": ["9/4", "9/5", "9/6"],
        "9/102": ["9/7"],
        "9/103": [],
    }
    write_dspace_config(file_env, "attempts = 1")
    write_repository(file_env, children=children, conditions={"9/2": "crash", "9/5": "crash"})
    file_env.enqueue_objects("9/300", task="transmitaip")
    file_env.run_worker("q", exit_code=1)
    expected_objects = [*children, "9/1", "9/3", "9/4", "9/6", "9/7"]
    assert count_runs(file_env, "transmitaip").items() >= dict.fromkeys(expected_objects, 1).items()
    assert sorted(get_failures(file_env)) == ["9/2", "9/5"]


def test_task_list_continues_after_items_of_first_task(env):
    enqueue_collection(env, "vscan,transmitaip", {"9/3": "error"}, 'attempts = 2\nbackoff = "0"\nbatch = 2')
    env.enqueue_objects("ok/1", task="vscan,transmitaip")
    env.run_worker("q", exit_code=1)
    assert count_runs_without(env, "transmitaip", "9/3") == dict.fromkeys({"ok/1", COLLECTION, *ITEMS} - {"9/3"}, 1)
    assert [event["tasks"] for event in env.get_records("failed", "q")] == [["vscan"], ["transmitaip"]]
    write_collection(env, {})
    env.run_ctq("retry", "q", "--task", "transmitaip")
    env.run_worker("q")
    assert get_wait_status(env, "--object", COLLECTION) == 1
    env.run_ctq("retry", "q")
    env.run_worker("q")
    assert get_wait_status(env, "--object", COLLECTION) == 0


@pytest.mark.parametrize("task, handle", [("removeaip", "9/3"), ("removeaip", "9/200"), ("edit", "9/3")])
def test_later_request_waits_for_unfinished_item(env, task, handle):
    enqueue_collection(env, "transmitaip", {"9/3": "error"}, "")
    env.enqueue_objects("9/4", task="vscan")
    env.enqueue_objects(handle, task=task)
    env.run_worker("q", exit_code=1)
    assert env.get_pending() == [COLLECTION, handle]
    write_collection(env, {})
    env.run_worker("q", "--now")
    assert read_runs(env)[-2:] == ["transmitaip 9/3", f"{task} {handle}"]


def test_cancel_of_collection_releases_later_request(env):
    enqueue_collection(env, "transmitaip", {"9/3": "error"}, "")
    env.enqueue_objects("9/3", task="removeaip")
    env.start_process("ctq-worker", "q", "--watch")
    wait_until(lambda: env.get_records("log", "q", "--object", COLLECTION))
    write_collection(env, {})
    env.run_ctq("cancel", "q", "--object", COLLECTION)
    wait_until(lambda: count_runs(env, "removeaip"))
    assert count_runs(env, "transmitaip")["9/3"] == 1


def test_stopped_worker_records_transmitted_items(env):
    enqueue_collection(env, "transmitaip", {"9/4": "hang"})
    worker = start_blocked_worker(env, "transmitaip", "9/4")
    # The first signal lets commands finish, and the second terminates them.
    worker.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGTERM)
    worker.wait(timeout=60)
    assert get_succeeded_objects(env) == ITEMS[:3]
    env.create_flag_file("go")
    env.run_worker("q")
    assert count_runs(env, "transmitaip") == dict.fromkeys([COLLECTION, *ITEMS], 1) | {"9/4": 2}


def test_killed_command_continues_by_item(env):
    enqueue_collection(env, "transmitaip", {"9/4": "hang"})
    start_blocked_worker(env, "transmitaip", "9/4")
    env.run_ctq("kill", "q", "--object", COLLECTION, "--retry")
    wait_until(lambda: get_succeeded_objects(env)[:3] == ITEMS[:3])
    env.create_flag_file("go")
    env.run_ctq("wait", "q", "--ticket", "first", "--timeout", "60s")
    assert count_runs_without(env, "transmitaip", "9/4") == dict.fromkeys({COLLECTION, *ITEMS} - {"9/4"}, 1)


def test_killed_worker_loses_no_item(env):
    enqueue_collection(env, "transmitaip", {"9/2": "crash", "9/5": "hang"}, 'attempts = 3\nbackoff = "0"\nbatch = 1')
    worker = start_blocked_worker(env, "transmitaip", "9/5")
    worker.kill()
    worker.wait()
    write_collection(env, {})
    env.create_flag_file("go")
    env.start_process("ctq-worker", "q", "--watch")
    env.run_ctq("wait", "q", "--ticket", "first", "--timeout", "60s")
    assert get_succeeded_objects(env) == sorted([COLLECTION, *ITEMS])
    assert count_runs(env, "transmitaip")["9/4"] == 1
