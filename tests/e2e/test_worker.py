"""The worker, with real commands, on both stores."""

import resource
import signal
import subprocess
import time

import pytest
from support.programs import is_running, wait_until


def read_outcomes(env, queue="q"):
    return [
        (event["object"], event["task"], event["outcome"], event["attempt"]) for event in env.get_records("log", queue)
    ]


def get_failures(env):
    return {event["object"]: event for event in env.get_records("failed", "q")}


def test_successful_run_prints_nothing_and_skips_duplicates(env):
    env.enqueue_objects("a", "b", "a")
    env.write_script('echo noise; trace "$1"')
    env.write_config('[tasks.t]\ncommand = ["../../task", "{}"]')
    result = env.run_worker("q")
    assert (result.stdout, result.stderr, sorted(env.read_trace()), env.get_pending()) == ("", "", ["a", "b"], [])


def test_exit_codes_map_to_outcomes(env):
    env.write_script('echo "said $1"; [ "$1" != signal ] || kill -9 $$; exit "$1"')
    env.write_config(
        '[tasks.t]\ncommand = ["../../task", "{object}"]\n'
        'fail_codes = [1]\nskip_codes = [3]\nattempts = 2\nbackoff = "0"'
    )
    env.enqueue_objects(0, 1, 2, 3, 75, "signal")
    report = env.run_worker("q", "-j1", exit_code=1).stderr
    assert sorted(read_outcomes(env)) == [
        ("0", "t", "success", 1),
        ("1", "t", "fail", 1),
        ("2", "t", "error", 1),
        ("2", "t", "error", 2),
        ("3", "t", "skip", 1),
        ("75", "t", "later", 1),
        ("signal", "t", "error", 1),
        ("signal", "t", "error", 2),
    ]
    assert {name: event["reason"] for name, event in get_failures(env).items()} == {
        "1": "exit 1",
        "2": "exit 2",
        "signal": "ended by signal 9 (Killed)",
    }
    assert get_failures(env)["2"]["output"] == "said 2\n"
    assert "| said 1" in report
    assert "2 finished, 3 failed" in report
    assert (env.get_pending(), env.get_status()["retrying"]) == (["75"], 1)


def test_later_run_resumes_at_failed_task(env):
    env.enqueue_objects("x", task="a,b,c")
    task = env.write_script('trace "$CTQ_TASK $CTQ_ATTEMPT"; [ "$CTQ_TASK" != b ] || [ -e fixed ]')
    env.run_worker("q", "--backoff", "1h", "--", task, exit_code=1)
    env.create_flag_file("fixed")
    env.enqueue_objects("y")
    env.run_worker("q", "--", task)
    assert env.read_trace() == ["a 1", "b 1", "t 1"]
    env.run_worker("q", "--now", "--", task)
    assert env.read_trace()[3:] == ["b 2", "c 1"]


def test_now_ignores_existing_backoff(env):
    env.enqueue_objects("a")
    env.run_worker("q", "--backoff", "4h", "--", "false", exit_code=1)
    assert env.run_worker("q", "--dry-run", "--", "true").stdout.startswith("q: in 4 hours: ")
    env.run_worker("q", "--now", "--backoff", "4h", "--", "false", exit_code=1)
    assert [event["attempt"] for event in env.get_records("log", "q")] == [1, 2]


def test_placeholders_are_passed_literally(env):
    names = ["$(touch hacked)", 'it\'s "so"', "{task} {queue}", "a  b;c", "caf\udce9", "*", "\\n"]
    env.run_ctq("enqueue", "q", "t", *names, "--user", "Ana Bel", "--ticket", "T-1")
    task = env.write_script(
        '[ "$1" = "o=$CTQ_OBJECT" ] || exit 1; cat; trace "$CTQ_OBJECT|$2|$CTQ_ENTRY_USER|$CTQ_TICKET|$CTQ_QUEUE"'
    )
    env.run_worker("q", "-j1", "--", task, "o={object}", "{task}/{user}/{ticket}/{queue}", input="not for the task")
    assert env.read_trace() == [f"{name}|t/Ana Bel/T-1/q|Ana Bel|T-1|q" for name in names]


def test_value_that_resembles_option_is_rejected(env):
    env.run_ctq("enqueue", "q", "t", "x", "--user=--delete")
    env.run_worker("q", "--", env.write_script("trace ran"), "{user}", exit_code=1)
    assert env.read_trace() == []
    assert "option" in get_failures(env)["x"]["reason"]


def test_unknown_task_fails_with_closest_name(env):
    env.write_config('[tasks.vscan]\ncommand = ["true"]\n[tasks.package]\ncommand = ["true"]')
    env.enqueue_objects("x", task="vscna")
    env.run_worker("q", exit_code=1)
    assert get_failures(env)["x"]["reason"] == "unknown task 'vscna'; did you mean 'vscan'?"


def test_requests_for_one_object_stay_ordered_during_retries(env):
    env.run_ctq(
        "enqueue", "q", "--entries", "-", input="".join(f"u|1|t{n}|{name}\n" for n in range(6) for name in "abcd")
    )
    task = env.write_script(
        'mkdir "busy-$1" || exit 1; sleep 0.02; trace "$1 $CTQ_TASK"; rmdir "busy-$1"; '
        '[ "$CTQ_TASK$CTQ_ATTEMPT" != t01 ]'
    )
    env.start_process("ctq-worker", "q", "-j8", "--watch", "--backoff", "100ms", "--", task, stderr=subprocess.DEVNULL)
    wait_until(lambda: not env.get_pending())
    for name in "abcd":
        assert [trace_line[2:] for trace_line in env.read_trace() if trace_line[0] == name] == [
            "t0",
            "t0",
            "t1",
            "t2",
            "t3",
            "t4",
            "t5",
        ]


def test_workers_on_different_queues_never_overlap_on_object(env):
    task = env.write_script('mkdir "busy-$1" || trace overlap; sleep 0.03; rmdir "busy-$1"; trace "$1"')
    for queue in "qr":
        env.enqueue_objects(*range(12), queue=queue)
    workers = [env.start_process("ctq-worker", queue, "-j4", "--", task) for queue in "qr"]
    assert [worker.wait(60) for worker in workers] == [0, 0]
    assert sorted(env.read_trace()) == sorted(2 * [str(number) for number in range(12)])


def test_only_running_entries_rerun_after_sigkill(env):
    env.enqueue_objects("slow", "quick", "slow", "quick")
    task = env.write_script('trace "$1 $CTQ_ATTEMPT"; [ "$1$CTQ_ATTEMPT" != slow1 ] || { wait_for_file go; exit 1; }')
    worker = env.start_process("ctq-worker", "q", "-j2", "--", task)
    wait_until(lambda: len(env.read_trace()) == 2 and "quick" not in env.get_pending())
    assert wait_until(lambda: env.get_status()["running"])[0]["object"] == "slow"
    worker.kill()
    worker.wait()
    env.create_flag_file("go")
    env.run_worker("q", "--", task)
    assert sorted(env.read_trace()) == ["quick 1", "slow 1", "slow 2"]
    assert env.get_pending() == []


def test_orphaned_command_holds_only_its_own_barrier(file_env):
    file_env.enqueue_objects("a", "b", "c")
    task = file_env.write_script('trace "start $1"; [ "$1" != a ] || wait_for_file go; trace "end $1"')
    first_worker = file_env.start_process("ctq-worker", "q", "-j1", "--", task)
    wait_until(file_env.read_trace)
    first_worker.kill()
    first_worker.wait()
    file_env.start_process("ctq-worker", "q", "-j1", "--watch", "--", task)
    wait_until(lambda: file_env.get_pending() == ["a"])
    assert "has died, but a command" in file_env.run_ctq("barrier", "exit", "a", exit_code=75).stderr
    file_env.create_flag_file("go")
    wait_until(lambda: not file_env.get_pending())
    assert file_env.read_trace() == ["start a", "start b", "end b", "start c", "end c", "end a", "start a", "end a"]


def test_entry_that_kills_worker_fails_without_affecting_others(file_env):
    file_env.enqueue_objects("innocent", "killer")
    task = file_env.write_script(
        """[ "$1" != killer ] || exec kill -9 $PPID
        [ "$CTQ_ATTEMPT" = 3 ] || while kill -0 $PPID 2>/dev/null; do sleep 0.01; done"""
    )
    exit_codes = []
    while file_env.get_pending():
        exit_codes.append(file_env.run_worker("q", "-j2", "--attempts", 3, "--", task, exit_code=None).returncode)
        wait_until(lambda: not file_env.run_ctq("barrier", "list").stdout)
    assert exit_codes == [-9, -9, -9, 1]
    assert list(get_failures(file_env)) == ["killer"]
    assert "worker died" in get_failures(file_env)["killer"]["reason"]


def test_retry_requeues_failures_except_destructive_requests(env):
    task = env.write_script('[ -e fixed ] || [ "$1" -le 10 ]')
    env.enqueue_objects(99, task="removeaip")
    env.enqueue_objects(*range(1, 51))
    env.run_worker("q", "--attempts", 1, "--", task, exit_code=1)
    assert len(get_failures(env)) == 41
    env.run_ctq("status", "--check", exit_code=1)
    assert "ctq retry q --object 99" in env.run_ctq("retry", "q").stderr
    assert sorted(map(int, env.get_pending())) == list(range(11, 51))
    assert list(get_failures(env)) == ["99"]
    env.run_ctq("dequeue", "q", "--ticket", 1)
    env.run_ctq("retry", "q", "--object", 99)
    assert env.get_pending()[-1] == "99"
    assert get_failures(env) == {}


def test_failed_entries_remain_until_cancelled(env):
    env.enqueue_objects("a", "b")
    env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    env.run_ctq("cancel", "q", "--failed", "--object", "a")
    assert list(get_failures(env)) == ["b"]
    assert len(env.get_records("log", "q", "--object", "a", "--since", "1h", "--outcome", "error")) == 1


def test_task_enqueues_into_store_of_its_worker(env):
    env.enqueue_objects("first")
    location_options = ["--dir", env.variables.pop("CTQ_DIR"), "--database", env.variables.pop("CTQ_DATABASE", "none")]
    env.run_worker(
        "q", *location_options, "--", env.write_script('trace "$1"; [ "$1" != first ] || ctq enqueue q t second')
    )
    assert env.read_trace() == ["first", "second"]


def test_duplicate_enqueued_after_original_started_runs(env):
    env.enqueue_objects("a", "b")
    worker = env.start_process("ctq-worker", "q", "-j1", "--", env.write_script('trace "$1"; wait_for_file go'))
    wait_until(lambda: env.get_status()["running"])
    env.enqueue_objects("a", "b", "a")
    assert env.get_status()["unique"] == 3
    env.create_flag_file("go")
    assert worker.wait(20) == 0
    assert sorted(env.read_trace()) == ["a", "a", "b"]


@pytest.mark.parametrize(
    "script_body",
    ["exec yes", "trap '' TERM; sleep 60 & trace $!; wait", "(trap '' TERM; exec sleep 60) & trace $!; wait"],
)
def test_timeout_terminates_process_group(env, script_body):
    env.enqueue_objects("x")
    env.run_worker("q", "--timeout", "300ms", "--attempts", 1, "--", env.write_script(script_body), exit_code=1)
    assert "timed out" in get_failures(env)["x"]["reason"]
    assert len(get_failures(env)["x"]["output"]) <= 4096
    assert not any(map(is_running, env.read_trace()))


def test_child_with_open_stdout_does_not_block_worker(env):
    env.enqueue_objects("a")
    env.enqueue_objects("a", task="u")
    env.run_worker("q", "--", env.write_script("wait_for_file go & trace done"))
    assert env.read_trace() == ["done", "done"]


def test_slow_task_blocks_no_new_entry_and_idle_worker_holds_no_ticket(env):
    env.enqueue_objects("slow")
    worker = env.start_process(
        "ctq-worker",
        "--all",
        "-j2",
        "--watch",
        "--",
        env.write_script('trace "$1"; [ "$1" != slow ] || wait_for_file go'),
    )
    for queue, name in (("q", "later"), ("new", "elsewhere")):
        env.enqueue_objects(name, queue=queue)
        wait_until(lambda: name in env.read_trace())
    assert "running" in env.run_ctq("dequeue", "q", exit_code=75).stderr
    env.create_flag_file("go")
    wait_until(lambda: env.get_status()["ticket"] is None)
    worker.terminate()
    assert worker.wait(20) == 0


def test_free_slot_selects_highest_priority_including_new_entries(file_env):
    file_env.write_config("[queues.urgent]\npriority = 5")
    file_env.enqueue_objects("a", "b")
    file_env.run_worker(
        "q", "urgent", "-j1", "--", file_env.write_script('trace "$1"; [ "$1" != a ] || ctq enqueue urgent t now')
    )
    assert file_env.read_trace() == ["a", "now", "b"]


def test_max_parallel_leaves_slots_for_other_tasks(env):
    env.write_script("mkdir busy || trace overlap; wait_for_file go; rmdir busy", "heavy")
    env.write_config(
        '[tasks.heavy]\ncommand = ["../../heavy"]\nmax_parallel = 1\n[tasks.light]\ncommand = ["touch", "../../go"]'
    )
    env.enqueue_objects("a", "b", "c", task="heavy")
    env.enqueue_objects("d", task="light")
    env.run_worker("q", "-j4")
    assert env.read_trace() == []
    assert env.get_pending() == []


def test_first_signal_drains_and_second_terminates_without_counting_attempt(env):
    env.enqueue_objects("a", "b", "c")
    task = env.write_script('trace "$1 $CTQ_ATTEMPT"; wait_for_file "go-$1"')
    worker = env.start_process("ctq-worker", "q", "-j2", "--", task)
    wait_until(lambda: len(env.read_trace()) == 2)
    worker.send_signal(signal.SIGTERM)
    env.create_flag_file("go-a")
    wait_until(lambda: env.get_pending() == ["b", "c"])
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(20) == 0
    assert env.get_status()["ticket"] is None
    env.run_worker("q", "--", env.write_script('trace "$1 $CTQ_ATTEMPT"'))
    assert sorted(env.read_trace()) == ["a 1", "b 1", "b 1", "c 1"]


def test_max_time_leaves_remaining_entries_pending(env):
    env.enqueue_objects("a", "b")
    env.run_worker("q", "-j1", "--max-time", "2s", "--", "sh", "-c", "sleep 2")
    assert env.get_pending() == ["b"]


def test_pause_blocks_watching_worker_until_resume(env):
    env.enqueue_objects("a", task="one,two")
    env.start_process(
        "ctq-worker",
        "q",
        "--watch",
        "--",
        env.write_script('trace "$CTQ_TASK"; [ "$CTQ_TASK" = two ] || { ctq pause q; sleep 0.1; }'),
    )
    wait_until(lambda: env.read_trace() and env.get_status()["paused"] and env.get_status()["ticket"] is None)
    assert env.read_trace() == ["one"]
    env.run_ctq("resume", "q")
    wait_until(lambda: env.read_trace() == ["one", "two"])


def test_held_queue_is_reported_and_other_queues_run(env):
    env.enqueue_objects("a")
    env.enqueue_objects("b", queue="r")
    env.run_ctq("dequeue", "q", "--ticket", 5)
    assert "ticket 5" in env.run_worker("--all", "--", "true", exit_code=75).stderr
    assert (env.get_pending(), env.get_pending("r")) == (["a"], [])


def test_open_error_does_not_stop_other_queues(file_env):
    file_env.enqueue_objects("a")
    file_env.enqueue_objects("b", queue="r")
    (file_env.queue_directory / "q/queue1").symlink_to("queue0")
    assert "q/queue1" in file_env.run_worker("--all", "--", "true", exit_code=74).stderr
    assert file_env.get_pending("r") == []


def test_dry_run_prints_commands_and_modifies_nothing(env):
    env.enqueue_objects("a b", "a b", task="x,y")
    assert (
        env.run_worker("q", "--dry-run", "--", "echo", "{task}", "{object}").stdout
        == "q: echo x 'a b'\nq: echo y 'a b'\n"
    )
    assert env.get_pending() == ["a b", "a b"]


def test_disk_and_memory_stay_bounded_during_slow_task(file_env):
    file_env.enqueue_objects("slow", task="slow")
    file_env.write_script("trace slow; wait_for_file go")
    file_env.write_config(
        '[tasks.slow]\ncommand = ["../../task"]\n[tasks.t]\ncommand = ["true", "{object}"]\nbatch = 500'
    )
    file_env.variables["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    worker = file_env.start_process("ctq-worker", "q", "-j2", "--watch")

    def measure_rss_kib(rounds):
        for round_index in rounds:
            file_env.enqueue_objects(*range(round_index * 2000, (round_index + 1) * 2000))
            wait_until(lambda: file_env.get_pending() == ["slow"])
            with open(f"/proc/{worker.pid}/status") as status:
                yield next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))

    # Sealing a log takes several MB. The first series includes that, and the minimum of the last excludes it.
    early_peak_kib = max(measure_rss_kib(range(50)))
    late_samples_kib = list(measure_rss_kib(range(50, 200)))[-30:]
    assert min(late_samples_kib) < early_peak_kib + 8000
    assert sum(path.stat().st_size for path in file_env.queue_directory.rglob("*")) < 10 << 20
    file_env.create_flag_file("go")
    wait_until(lambda: not file_env.get_pending())
    assert file_env.read_trace() == ["slow"]


def test_entry_failed_before_start_does_not_deduplicate_later_entry(env):
    env.enqueue_objects("slow")
    env.run_ctq("enqueue", "q", "t", "x", "--user=-x")
    env.start_process(
        "ctq-worker",
        "q",
        "-j2",
        "--",
        env.write_script('trace "$2"; [ "$2" != slow ] || wait_for_file go'),
        "{user}",
        "{object}",
        stderr=subprocess.DEVNULL,
    )
    wait_until(lambda: get_failures(env))
    env.enqueue_objects("x")
    wait_until(lambda: "x" in env.read_trace())


def test_stopped_worker_does_not_time_out_finished_command(env):
    env.enqueue_objects("a")
    worker = env.start_process(
        "ctq-worker", "q", "--timeout", "2s", "--", env.write_script("kill -STOP $PPID; trace $$")
    )
    wait_until(lambda: env.read_trace() and not is_running(env.read_trace()[0]))
    time.sleep(2)
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(20) == 0
    assert env.get_pending() == []


def test_store_error_during_command_exits_74(file_env):
    file_env.enqueue_objects("slow", *["repeat"] * 5000)
    worker = file_env.start_process(
        "ctq-worker",
        "q",
        "-j2",
        "--",
        file_env.write_script('[ "$1" != slow ] || wait_for_file go'),
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: file_env.get_pending() == ["slow"])
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (10, 10))
    file_env.enqueue_objects("new")
    assert "File too large" in worker.stderr.readline()
    file_env.create_flag_file("go")
    assert worker.wait(20) == 74
    assert "new" in file_env.get_pending()
