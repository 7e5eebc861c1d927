"""Rate limits, `pause_after_errors`, windows, and the `env` and `cwd` settings of a task."""

import datetime
import subprocess

from support.programs import wait_until


def write_task_config(env, script_body, settings):
    env.write_config(f'[tasks.t]\ncommand = ["{env.write_script(script_body)}", "{{object}}"]\n{settings}')


def test_rate_limit_applies_across_workers(env):
    write_task_config(env, "date +%s.%N >> trace", 'rate = "10/s"')
    for queue in ("q", "r"):
        env.enqueue_objects(*(f"{queue}{number}" for number in range(6)), queue=queue)
    start_time = datetime.datetime.now().timestamp()
    workers = [env.start_process("ctq-worker", queue, "-j4") for queue in ("q", "r")]
    assert [worker.wait(30) for worker in workers] == [0, 0]
    start_times = sorted(map(float, env.read_trace()))
    assert len(start_times) == 12
    assert all(task_start_time >= start_time + index / 10 - 0.01 for index, task_start_time in enumerate(start_times))


def test_rate_limit_persists_across_runs_and_tasks_of_same_command(env):
    env.enqueue_objects("a", task="one")
    env.enqueue_objects("b", task="two")
    for _ in range(2):
        env.run_worker("q", "--rate", "1/h", "--max-time", "1s", "--", "true")
    assert env.get_pending() == ["b"]


def test_consecutive_errors_pause_task_and_keep_entries(env):
    write_task_config(env, 'trace "$1"; [ -e fixed ]', 'pause_after_errors = 3\nbackoff = "1h"')
    env.enqueue_objects(*"abcdef")
    assert "is paused after 3 errors" in env.run_worker("q", "-j1", exit_code=69).stderr
    env.run_worker("q", exit_code=69)
    assert env.read_trace() == list("abc")
    assert env.get_pending() == list("abcdef")
    assert env.get_status()["paused_tasks"][0]["task"] == "t"
    assert "ctq resume q" in env.run_ctq("status", "--check", exit_code=1).stdout
    env.create_flag_file("fixed")
    env.run_ctq("resume", "q")
    env.run_worker("q")
    assert env.get_pending() == list("abc")


def test_probes_rotate_entries_without_counting_attempts(env):
    write_task_config(
        env,
        'trace "$1"; [ "$1" \\> e ] || [ -e fixed ]; r=$?; [ $r = 0 ] && touch fixed; exit $r',
        'pause_after_errors = 2\nbackoff = "20ms"\nattempts = 1',
    )
    env.enqueue_objects(*"abcdefg")
    env.start_process("ctq-worker", "q", "-j1", "--watch", stderr=subprocess.DEVNULL)
    wait_until(lambda: env.get_pending() == [])
    assert env.read_trace() == list("abcdef" "cdeg")
    assert [event["object"] for event in env.get_records("failed", "q")] == ["a", "b"]
    assert env.get_status()["paused_tasks"] == []


def test_success_resets_consecutive_error_count(env):
    write_task_config(env, '[ "$1" = good ]', "pause_after_errors = 2\nattempts = 1")
    env.enqueue_objects("a", "good", "b")
    env.run_worker("q", "-j1", exit_code=1)
    assert env.get_pending() == []


def test_window_uses_local_time_and_is_not_an_error(env):
    now = datetime.datetime.now(datetime.timezone.utc)
    window_start, window_end = (f"{now + datetime.timedelta(hours=hours):%H:%M}" for hours in (5, 7))
    write_task_config(env, 'trace "$1"', f'[queues.q]\nwindow = "{window_start}-{window_end}"')
    env.enqueue_objects("a")
    env.variables["TZ"] = "UTC0"
    assert env.run_worker("q").stderr == ""
    assert env.read_trace() == []
    assert env.get_status()["outside_window"]
    env.variables["TZ"] = "EAST-6"
    env.run_worker("q")
    assert env.read_trace() == ["a"]


def test_task_has_own_environment_and_working_directory(file_env):
    file_env.write_file(".config/ctq/work/marker", "")
    file_env.write_config(
        '[tasks.t]\ncommand = ["sh", "-c", "ls; echo $GREETING"]\ncwd = "work"\nenv = { GREETING = "a $b" }'
    )
    file_env.enqueue_objects("a")
    file_env.run_worker("q")
    assert file_env.get_records("log", "q")[0]["output"] == "marker\na $b\n"


def test_adjacent_bad_objects_delay_others_by_at_most_one_run(env):
    write_task_config(env, 'trace "$1"; case $1 in bad*) exit 2 ;; esac', 'pause_after_errors = 3\nbackoff = "1s"')
    env.enqueue_objects(*(f"bad{number}" for number in range(8)), "a", "b", "c")
    env.run_worker("q", "-j1", exit_code=69)
    wait_until(lambda: "may try one entry now" in env.run_ctq("status", "--check", exit_code=1).stdout)
    env.run_worker("q", "-j1", exit_code=1)
    assert {"a", "b", "c"} <= set(env.read_trace())
    assert env.get_status()["paused_tasks"] == []


def test_probe_burst_in_outage_tries_each_entry_once(env):
    write_task_config(env, 'trace "$1"; exit 2', 'pause_after_errors = 1\nbackoff = "1s"\nattempts = 1')
    env.enqueue_objects(*"abcd")
    env.run_worker("q", "-j1", exit_code=69)
    wait_until(lambda: "may try one entry now" in env.run_ctq("status", "--check", exit_code=1).stdout)
    env.run_worker("q", "-j2", exit_code=69)
    assert env.read_trace() == list("abcd")
    assert env.get_pending() == list("bcd")


def test_broken_worker_backs_off_and_fails_no_entry(postgres_env):
    write_task_config(postgres_env, '[ -z "$BROKEN" ] || exit 5; sleep 0.1', 'pause_after_errors = 4\nbackoff = "10ms"')
    postgres_env.enqueue_objects(*range(40))
    postgres_env.start_process("ctq-worker", "q", "-j2", "--watch", stderr=subprocess.DEVNULL)
    postgres_env.start_process("env", "BROKEN=1", "ctq-worker", "q", "-j2", "--watch", stderr=subprocess.DEVNULL)
    postgres_env.run_ctq("wait", "q", "--timeout", "60s")


def test_resume_ends_pause_of_running_worker(env):
    write_task_config(env, "[ -e fixed ]", 'pause_after_errors = 2\nbackoff = "1h"')
    env.enqueue_objects(*"abc")
    env.start_process("ctq-worker", "q", "-j1", "--watch", stderr=subprocess.DEVNULL)
    wait_until(lambda: env.get_status()["paused_tasks"])
    env.create_flag_file("fixed")
    env.run_ctq("resume", "q")
    env.run_ctq("wait", "q", "--object", "c", "--timeout", "20s")


def test_raised_rate_applies_to_running_worker(env):
    write_task_config(env, 'trace "$1"', 'rate = "1/h"')
    env.enqueue_objects(*"abc")
    env.start_process("ctq-worker", "q", "--watch")
    wait_until(env.read_trace)
    write_task_config(env, 'trace "$1"', 'rate = "10/s"')
    env.run_ctq("wait", "q", "--timeout", "20s")
