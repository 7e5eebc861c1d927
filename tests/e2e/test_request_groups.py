"""Fast persistent tasks, whose requests are claimed in groups and, with named answers, pipelined."""

import subprocess
from collections import Counter

import pytest
from support.programs import wait_until

OBJECTS = [str(number) for number in range(600)]
# It comes after enough fast answers to be in the middle of a group.
SPECIAL_OBJECT = "400"

TASK_PROGRAM = """
import os, sys, time

def trace(text):
    with open("trace", "a") as file:
        print(text, file=file)

def wait_for_file(name):
    while not os.path.exists(name) and os.path.exists("task"):
        time.sleep(0.02)

def send_answer(name, code=0):
    os.write(1, f"{{code}}\\t{{name}}\\n".encode() if {is_named} else f"{{code}}\\n".encode())

def serve_special(name):
    {special_body}

while requests := os.read(0, 65536).decode().split():
    if len(requests) > 1:
        trace(f"depth {{len(requests)}}")
    for name in {request_order}(requests):
        serve_special(name) if name == "{special_object}" else send_answer(name)
"""
BLOCK_ON_SPECIAL = 'trace("blocked"); wait_for_file("go"); send_answer(name)'

both_answer_forms = pytest.mark.parametrize("is_named", [True, False], ids=["named", "unnamed"])


def prepare_task(env, special_body="send_answer(name)", settings="", is_named=True, request_order="list"):
    program = TASK_PROGRAM.format(
        special_body=special_body, is_named=is_named, request_order=request_order, special_object=SPECIAL_OBJECT
    )
    env.write_file("task.py", program)
    env.configure_task("exec python3 task.py", settings)
    env.enqueue_objects(*OBJECTS)


def get_outcomes(env):
    return Counter((event["object"], event["outcome"]) for event in env.get_records("log", "q"))


def make_expected_outcomes(special_outcome="success"):
    return Counter((name, special_outcome if name == SPECIAL_OBJECT else "success") for name in OBJECTS)


def get_depths(env):
    return [int(line.split()[1]) for line in env.read_trace() if line.startswith("depth")]


def start_blocked_worker(env, *options):
    """Returns a worker whose process is blocked on SPECIAL_OBJECT, once all earlier outcomes are recorded."""
    worker = env.start_process("ctq-worker", "q", "-j1", *options, stderr=subprocess.DEVNULL)
    wait_until(lambda: "blocked" in env.read_trace(), 100)
    wait_until(lambda: env.get_pending()[0] == SPECIAL_OBJECT)
    return worker


def test_named_requests_are_pipelined_up_to_limit(persistent_env):
    prepare_task(persistent_env)
    persistent_env.run_worker("q", "-j1")
    assert get_outcomes(persistent_env) == make_expected_outcomes()
    assert 1 < max(get_depths(persistent_env)) <= 16
    persistent_env.run_ctq("verify", "q")


def test_unnamed_requests_are_grouped_but_not_pipelined(persistent_env):
    prepare_task(persistent_env, is_named=False)
    persistent_env.run_worker("q", "-j1")
    assert get_outcomes(persistent_env) == make_expected_outcomes()
    assert get_depths(persistent_env) == []
    assert len({event["run_id"] for event in persistent_env.get_records("log", "q")}) < len(OBJECTS)


@pytest.mark.parametrize("settings", ['rate = "100000/s"', "pause_after_errors = 5"])
def test_limited_task_gets_one_request_at_a_time(file_env, settings):
    prepare_task(file_env, settings=settings)
    file_env.run_worker("q", "-j1")
    assert len({event["run_id"] for event in file_env.get_records("log", "q")}) == len(OBJECTS)


def test_pipelined_answers_may_come_in_any_order(persistent_env):
    prepare_task(persistent_env, "send_answer(name, 1)", "fail_codes = [1]", request_order="reversed")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert get_outcomes(persistent_env) == make_expected_outcomes("fail")


@both_answer_forms
@pytest.mark.parametrize(
    "special_body",
    ["os._exit(3)", "os._exit(0)", "os.kill(os.getpid(), 9)", 'os.write(1, b"oops\\n")', "time.sleep(60)"],
)
def test_only_the_failing_request_uses_an_attempt(persistent_env, special_body, is_named):
    prepare_task(persistent_env, special_body, 'attempts = 1\ntimeout = "4s"', is_named)
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert get_outcomes(persistent_env) == make_expected_outcomes("error")
    assert persistent_env.get_pending() == []


def test_stderr_of_pipelined_request_is_kept_with_its_failure(persistent_env):
    prepare_task(persistent_env, 'os.write(2, b"the cause\\n"); send_answer(name, 1)', "fail_codes = [1]")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    outputs = {event["object"]: event["output"] for event in persistent_env.get_records("log", "q") if event["output"]}
    assert list(outputs) == [SPECIAL_OBJECT]
    assert outputs[SPECIAL_OBJECT].endswith("the cause\n")


@both_answer_forms
def test_slow_request_releases_rest_of_its_group(persistent_env, is_named):
    prepare_task(persistent_env, BLOCK_ON_SPECIAL, is_named=is_named)
    worker = start_blocked_worker(persistent_env)
    max_running_count = 16 if is_named else 1
    wait_until(lambda: len(persistent_env.get_status()["running"]) <= max_running_count)
    for name in (OBJECTS[399], OBJECTS[400 + max_running_count]):
        wait_until(lambda: persistent_env.run_ctq("barrier", "run", name, "--", "true", exit_code=None).returncode == 0)
    persistent_env.run_ctq("barrier", "run", SPECIAL_OBJECT, "--", "true", exit_code=75)

    persistent_env.run_ctq("pause", "q")
    persistent_env.create_flag_file("go")
    assert worker.wait(60) == 0
    assert set(persistent_env.get_pending()) >= set(OBJECTS[400 + max_running_count :])


@both_answer_forms
def test_kill_of_slow_request_costs_no_other_entry(persistent_env, is_named):
    prepare_task(persistent_env, BLOCK_ON_SPECIAL, is_named=is_named)
    worker = start_blocked_worker(persistent_env)
    persistent_env.run_ctq("kill", "q", "--object", SPECIAL_OBJECT)
    assert worker.wait(60) == 1
    assert get_outcomes(persistent_env) == make_expected_outcomes("killed")


def test_entries_of_killed_workers_group_run_again(env):
    prepare_task(env, BLOCK_ON_SPECIAL)
    worker = start_blocked_worker(env)
    worker.kill()
    worker.wait()
    env.create_flag_file("go")
    env.start_process("ctq-worker", "q", "--watch", stderr=subprocess.DEVNULL)
    env.run_ctq("wait", "q", "--timeout", "100s")
    assert get_outcomes(env) == make_expected_outcomes()


@both_answer_forms
def test_groups_keep_order_with_duplicates_task_lists_and_two_slots(env, is_named):
    env.write_file(
        "task.py",
        TASK_PROGRAM.format(
            special_body="send_answer(name)", is_named=is_named, request_order="list", special_object=SPECIAL_OBJECT
        ),
    )
    for task_list in ("first,second", "first,second", "third"):
        env.enqueue_objects(*OBJECTS, task=task_list)
    env.run_worker("q", "-j2", "--persistent", "--", "python3", "task.py")
    events_by_object = {name: [] for name in OBJECTS}
    for event in env.get_records("log", "q"):
        events_by_object[event["object"]].append((event["task"], event["outcome"]))
    expected_events = [("first", "success"), ("second", "success"), ("first,second", "duplicate"), ("third", "success")]
    assert events_by_object == {name: expected_events for name in OBJECTS}
