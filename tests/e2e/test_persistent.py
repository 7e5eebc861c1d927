"""Persistent tasks, local and over ssh."""

import subprocess

import pytest
from support.programs import is_running, wait_until


def make_loop_script(loop_body):
    return f"trace start; while IFS= read -r object; do {loop_body}; done; trace end"


def get_history_fields(env, *keys):
    return [tuple(event[key] for key in keys) for event in env.get_records("log", "q")]


def test_single_process_responds_for_each_object(persistent_env):
    persistent_env.configure_task(
        make_loop_script('printf "about %s\\n" "$object" >&2; printf "%s\\n" "${object%%:*}"'),
        "fail_codes = [1]\nskip_codes = [3]",
    )
    persistent_env.enqueue_objects("0 fine:a\\n b", "1 bad sum", "3", "2", "75")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert persistent_env.read_trace() == ["start", "end"]
    assert get_history_fields(persistent_env, "outcome", "reason", "output") == [
        ("success", "fine", "about 0 fine:a\\n b\n"),
        ("fail", "exit 1: bad sum", "about 1 bad sum\n"),
        ("skip", "exit 3", "about 3\n"),
        ("error", "exit 2", "about 2\n"),
        ("later", "exit 75", "about 75\n"),
    ]


@pytest.mark.parametrize(
    "failure_command, expected_reason",
    [("exit 0", "no answer"), ("echo hello", "it answered"), ("wait_for_file never", "flush")],
)
def test_protocol_failure_fails_one_entry_and_restarts_process(persistent_env, failure_command, expected_reason):
    persistent_env.configure_task(
        make_loop_script(f'if [ "$object" = bad ]; then {failure_command}; else echo 0; fi'),
        'attempts = 1\ntimeout = "2s"',
    )
    persistent_env.enqueue_objects("a", "bad", "b")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert get_history_fields(persistent_env, "object", "outcome") == [
        ("a", "success"),
        ("bad", "error"),
        ("b", "success"),
    ]
    assert expected_reason in get_history_fields(persistent_env, "reason")[1][0]
    assert persistent_env.read_trace().count("start") == 2


def test_rate_limit_does_not_restart_process(persistent_env):
    persistent_env.configure_task(make_loop_script("echo 0"), 'rate = "10/s"')
    persistent_env.enqueue_objects(*"abcd")
    persistent_env.run_worker("q", "-j1")
    assert persistent_env.read_trace() == ["start", "end"]
    assert persistent_env.get_pending() == []


def test_process_may_exit_after_any_response(persistent_env):
    persistent_env.configure_task("read -r object; echo 0", "attempts = 1")
    persistent_env.enqueue_objects(*"abcde")
    persistent_env.run_worker("q", "-j1")
    assert get_history_fields(persistent_env, "outcome") == [("success",)] * 5


def test_startup_failure_counts_no_attempt(persistent_env):
    persistent_env.configure_task("echo no such module >&2; exit 1", "attempts = 1")
    persistent_env.enqueue_objects("a", "b")
    assert "no such module" in persistent_env.run_worker("q", exit_code=69).stderr
    assert persistent_env.get_pending() == ["a", "b"]
    assert get_history_fields(persistent_env) == []


def test_tail_and_kill_work_on_persistent_process(persistent_env):
    persistent_env.configure_task(
        make_loop_script('if [ "$object" = slow ]; then echo thinking >&2; trace $$; wait_for_file never; fi; echo 0')
    )
    persistent_env.enqueue_objects("slow", "next")
    worker = persistent_env.start_process("ctq-worker", "q", "-j1", stderr=subprocess.DEVNULL)
    wait_until(lambda: persistent_env.run_ctq("tail", "q").stdout == "slow: thinking\n")
    assert persistent_env.get_status()["running"][0]["pid"] == int(persistent_env.read_trace()[1])
    assert "flush" in persistent_env.run_ctq("status").stdout
    persistent_env.run_ctq("kill", "q", "--all")
    assert worker.wait(20) == 1
    assert not is_running(persistent_env.read_trace()[1])
    assert get_history_fields(persistent_env, "object", "outcome") == [("slow", "killed"), ("next", "success")]


def test_config_reload_and_sigterm_close_stdin(persistent_env):
    persistent_env.configure_task(make_loop_script("echo 0"))
    persistent_env.enqueue_objects("a")
    worker = persistent_env.start_process("ctq-worker", "q", "--watch")
    wait_until(lambda: not persistent_env.get_pending())
    with open(persistent_env.home / ".config/ctq/ctq.toml", "a") as file:
        file.write("\n# changed\n")
    wait_until(lambda: persistent_env.read_trace() == ["start", "end"])
    persistent_env.enqueue_objects("b")
    wait_until(lambda: not persistent_env.get_pending())
    worker.terminate()
    assert worker.wait(20) == 0
    assert persistent_env.read_trace() == ["start", "end"] * 2


def test_object_with_newline_fails_without_affecting_others(file_env):
    file_env.run_ctq("enqueue", "q", "t", "--objects", "-", "-0", input="a\nb\0c|d\0")
    program = "import sys\nfor line in sys.stdin:\n    print(0, line.strip(), flush=True)"
    file_env.run_worker("q", "--persistent", "--", "python3", "-c", program, exit_code=1)
    assert get_history_fields(file_env, "outcome") == [("fail",), ("success",)]
    assert get_history_fields(file_env, "reason")[1] == ("c|d",)


def test_per_entry_placeholder_is_rejected(file_env):
    file_env.enqueue_objects("a")
    assert "standard input" in file_env.run_worker("q", "--persistent", "--", "cat", "{object}", exit_code=78).stderr


def test_barrier_is_held_after_worker_is_killed(file_env):
    file_env.enqueue_objects("a", "b")
    task = file_env.write_script(make_loop_script('[ "$object" = a ] || { trace $$; wait_for_file go; }; echo 0'))
    worker = file_env.start_process("ctq-worker", "q", "-j1", "--persistent", "--", task)
    wait_until(lambda: len(file_env.read_trace()) == 2)
    worker.kill()
    worker.wait()
    file_env.run_ctq("barrier", "run", "a", "--", "true")
    file_env.run_ctq("barrier", "run", "b", "--", "true", exit_code=75)
    file_env.create_flag_file("go")
    wait_until(lambda: file_env.run_ctq("barrier", "run", "b", "--", "true", exit_code=None).returncode == 0)


def test_extra_response_is_not_attributed_to_next_object(file_env):
    file_env.enqueue_objects("a", "b")
    file_env.run_worker(
        "q",
        "-j1",
        "--attempts",
        1,
        "--persistent",
        "--",
        file_env.write_script(make_loop_script("printf '0\\n0\\n'")),
        exit_code=1,
    )
    assert get_history_fields(file_env, "outcome") == [("error",)] * 2


NAMED_SUCCESS = 'printf "0\\t%s\\n" "$object"'
SHIFTING_LOOP = make_loop_script(
    '[ "$object" != a ] || echo "0 warnings"; sleep 0.1; '
    'if [ "$object" = bad ]; then echo "1 mismatch"; else echo 0; fi'
)


def get_failed_objects(env):
    return sorted(event["object"] for event in env.get_records("failed", "q"))


def test_named_answer_has_optional_message(persistent_env):
    persistent_env.configure_task(
        make_loop_script(
            f'if [ "$object" = a ]; then {NAMED_SUCCESS}; else printf "1\\t%s\\tbad sum\\n" "$object"; fi'
        ),
        "fail_codes = [1]",
    )
    persistent_env.enqueue_objects("a", "b\tc d")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert get_history_fields(persistent_env, "outcome", "reason") == [("success", ""), ("fail", "exit 1: bad sum")]


@pytest.mark.parametrize("wrong_answer", ["echo 0 warnings", 'printf "0\\ta\\n"'])
def test_answer_after_named_answer_must_name_its_object(persistent_env, wrong_answer):
    persistent_env.configure_task(
        make_loop_script(f'if [ "$object" = bad ]; then {wrong_answer}; else {NAMED_SUCCESS}; fi'), "attempts = 1"
    )
    persistent_env.enqueue_objects("a", "bad", "b", "c")
    persistent_env.run_worker("q", "-j1", exit_code=1)
    assert get_history_fields(persistent_env, "outcome") == [("success",), ("error",), ("success",), ("success",)]
    assert persistent_env.read_trace().count("start") == 2


def test_surplus_answer_retracts_shifted_successes(persistent_env):
    persistent_env.configure_task(SHIFTING_LOOP, "attempts = 1\nfail_codes = [1]")
    persistent_env.enqueue_objects("a", "bad", "c", "d")
    assert "surplus answer" in persistent_env.run_worker("q", "-j1", exit_code=1).stderr
    last_outcomes = dict(get_history_fields(persistent_env, "object", "outcome"))
    assert last_outcomes == {"a": "error", "bad": "fail", "c": "success", "d": "success"}
    assert get_failed_objects(persistent_env) == ["a", "bad"]
    assert persistent_env.get_pending() == []
    persistent_env.run_ctq("wait", "q", "--object", "bad", exit_code=1)
    persistent_env.run_ctq("wait", "q", "--object", "c")
    inventory = persistent_env.write_file("inventory", "a\nbad\nc\n")
    rows = persistent_env.get_records("report", "q", "--task", "t", "--objects", inventory, "--within", "1d")
    assert [row["state"] for row in rows if "state" in row] == ["failed", "failed", "ok"]
    assert [row["last_success"] for row in rows[:2]] == [None, None]


def test_surplus_answer_at_shutdown_requeues_entries(persistent_env):
    persistent_env.configure_task(make_loop_script("echo 0") + "; echo 0")
    persistent_env.enqueue_objects("a", "b")
    worker = persistent_env.start_process("ctq-worker", "q", "-j1", "--watch", stderr=subprocess.DEVNULL)
    persistent_env.run_ctq("wait", "q", "--timeout", "20s")
    worker.terminate()
    worker.wait(20)
    assert persistent_env.get_pending() == ["a", "b"]
    assert get_failed_objects(persistent_env) == ["a", "b"]


def test_retracted_entry_is_not_repeated_after_destructive_task(env):
    task = env.write_script(make_loop_script("echo 0") + "; [ -e shifted ] || echo 0; touch shifted")
    env.write_config(
        f'[tasks.t]\ncommand = ["{task}"]\npersistent = true\n[tasks.erase]\ncommand = ["true"]\ndestructive = true'
    )
    env.enqueue_objects("a", "b")
    env.enqueue_objects("a", task="erase")
    env.run_worker("q", "-j1", exit_code=1)
    assert get_failed_objects(env) == ["a"]
    assert get_history_fields(env, "object", "outcome")[-1] == ("b", "success")


def test_process_is_replaced_when_program_changes(persistent_env):
    persistent_env.configure_task(make_loop_script(NAMED_SUCCESS))
    persistent_env.enqueue_objects("a")
    persistent_env.start_process("ctq-worker", "q", "-j1", "--watch")
    persistent_env.run_ctq("wait", "q", "--timeout", "20s")
    new_script = persistent_env.write_script(make_loop_script(f"trace new; {NAMED_SUCCESS}"), "new-task")
    new_script.rename(persistent_env.home / "task")

    def is_new_program_used():
        persistent_env.enqueue_objects("b")
        return "new" in persistent_env.read_trace()

    wait_until(is_new_program_used)


def test_process_is_replaced_when_interpreted_script_changes(file_env):
    file_env.write_file("task.py", "import sys\nfor line in sys.stdin: print(0, 'old', flush=True)")
    file_env.enqueue_objects("a")
    file_env.start_process("ctq-worker", "q", "-j1", "--watch", "--persistent", "--", "python3", "-u", "task.py")
    file_env.run_ctq("wait", "q", "--timeout", "20s")
    file_env.write_file("task.py", "import sys\nfor line in sys.stdin: print(0, 'new', flush=True)")
    file_env.enqueue_objects("b")
    file_env.run_ctq("wait", "q", "--timeout", "20s")
    assert get_history_fields(file_env, "reason") == [("old",), ("new",)]
