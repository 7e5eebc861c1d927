"""PostgreSQL-only behaviour: several workers on one queue, leases, forward, and server outages."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import dspace
from support.programs import is_running, parse_objects, wait_until


def test_postgres_store_passes_contract_suite(file_env, postgres):
    file_env.variables["CTQ_TEST_DATABASE"] = postgres.url
    result = file_env.run_command("unit-tests", "--test-suite=contract", exit_code=None)
    assert result.returncode == 0, result.stdout
    assert postgres.run_sql("select count(*) from ctq.queues") != "0"


def test_concurrent_processes_create_only_ctq_schema(postgres_env, postgres):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(postgres_env.enqueue_objects, range(6)))
    assert len(postgres_env.get_pending()) == 6
    assert not postgres_env.queue_directory.exists()
    assert postgres.run_sql("select count(*) from pg_tables where schemaname = 'public'") == "0"


def test_newer_schema_is_rejected_and_unmodified(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    postgres.run_sql("update ctq.version set version = version + 1")
    assert "upgrade" in postgres_env.run_ctq("enqueue", "q", "t", "b", exit_code=78).stderr
    assert postgres.run_sql("select count(*) from ctq.packs") == "1"


@pytest.mark.parametrize(
    "url, exit_code, expected_cause",
    [
        ("postgresql://stranger:hunter2@/postgres?host={}", 69, "authentication failed"),
        ("host={}/absent user=ctq password=hunter2", 69, "No such file"),
        ("postgresql://ctq:hunter2%zz@/postgres?host={}", 78, "malformed"),
        ("postgresql://ctq:a@hunter2@/postgres?host={}", 78, "malformed"),
    ],
)
def test_connection_error_reports_cause_without_password(postgres_env, postgres, url, exit_code, expected_cause):
    message = postgres_env.run_ctq("list", "--database", url.format(postgres.directory), exit_code=exit_code).stderr
    assert expected_cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "statement, expected_location",
    [
        (
            "insert into ctq.journal select id, 17, false, '{}', '', 'x' from ctq.queues",
            "ctq.journal (queue 'q', row 17)",
        ),
        ("insert into ctq.sessions select 17, id, 'x', 0 from ctq.queues", "ctq.sessions (queue 'q', row 17)"),
        ("insert into ctq.tickets select id, 17, 'x', 1 from ctq.queues", "ctq.tickets (queue 'q', row 17)"),
        ("insert into ctq.holds values (17, 0, 'a', 'x', 1)", "ctq.holds (barrier 'a', key 17)"),
        ("update ctq.packs set is_compressed = true", "ctq.packs (queue 'q', row 1)"),
    ],
    ids=["journal", "sessions", "tickets", "holds", "packs"],
)
def test_corrupt_record_error_names_table_and_row(postgres_env, postgres, statement, expected_location):
    postgres_env.enqueue_objects("a")
    postgres.run_sql(statement)
    assert expected_location in postgres_env.run_ctq("status", "q", exit_code=74).stderr


def test_names_are_not_interpreted_as_sql(postgres_env):
    name = "q'; drop schema ctq cascade; --\udce9"
    postgres_env.run_ctq("enqueue", name, "t", name)
    postgres_env.run_worker("--all", "--", postgres_env.write_script('trace "$CTQ_QUEUE|$1"'))
    assert postgres_env.read_trace() == [f"{name}|{name}"]


def test_workers_share_queue(postgres_env):
    postgres_env.enqueue_objects("a", "b", "c")
    workers = [
        postgres_env.start_process(
            "ctq-worker", "q", "-j1", "--", postgres_env.write_script("trace $PPID; wait_for_file go")
        )
        for _ in range(3)
    ]
    wait_until(lambda: len(set(postgres_env.read_trace())) == 3)
    postgres_env.create_flag_file("go")
    assert [worker.wait(20) for worker in workers] == [0, 0, 0]
    assert len(postgres_env.read_trace()) == 3


@pytest.mark.parametrize("count", [100, 5000])
def test_running_batch_holds_barrier_for_every_object(postgres_env, count):
    postgres_env.enqueue_objects(*range(count))
    postgres_env.start_process(
        "ctq-worker", "q", "--batch", count, "--", postgres_env.write_script("trace $#; wait_for_file go")
    )
    wait_until(lambda: postgres_env.read_trace() == [str(count)])
    for barred_object in range(0, count, count // 20):
        postgres_env.run_ctq("barrier", "run", barred_object, "--", "true", exit_code=75)
    postgres_env.enqueue_objects(7, "free", queue="other")
    postgres_env.start_process("ctq-worker", "other", "-j1", "--", postgres_env.write_script("trace $1", "second"))
    wait_until(lambda: "free" in postgres_env.read_trace())
    postgres_env.create_flag_file("go")
    wait_until(lambda: postgres_env.read_trace() == [str(count), "free", "7"])


def test_long_sequence_of_duplicates_runs_once(postgres_env):
    postgres_env.enqueue_objects(*["a"] * 120_000)
    postgres_env.enqueue_objects("a", task="removeaip")
    postgres_env.enqueue_objects("a", "a")
    postgres_env.run_worker("q", "--", postgres_env.write_script('trace "$CTQ_TASK"'))
    assert postgres_env.read_trace() == ["t", "removeaip", "t"]
    assert postgres_env.get_pending() == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_commands_of_unresponsive_worker_terminate_before_claims_expire(postgres_env, signal_number):
    postgres_env.enqueue_objects("x")
    task = postgres_env.write_script('trace $$; [ "$CTQ_ATTEMPT" != 1 ] || { trap "" TERM; wait_for_file never; }')
    unresponsive_worker = postgres_env.start_process("ctq-worker", "q", "--", task, stderr=subprocess.DEVNULL)
    wait_until(postgres_env.read_trace)
    unresponsive_worker.send_signal(signal_number)
    postgres_env.start_process("ctq-worker", "q", "--watch", "--", task)
    wait_until(lambda: len(postgres_env.read_trace()) == 2, 25)
    assert not is_running(postgres_env.read_trace()[0])
    wait_until(lambda: not postgres_env.get_pending())
    unresponsive_worker.send_signal(signal.SIGCONT)
    assert unresponsive_worker.wait(20) in (69, -9)
    assert [(event["outcome"], event["attempt"]) for event in postgres_env.get_records("log", "q")] == [("success", 2)]


def test_watchdog_terminates_command_if_worker_is_killed_during_spawn(postgres_env):
    task = postgres_env.write_script('trace $$; kill -KILL "$PPID"; wait_for_file never')
    # With one CPU and SCHED_BATCH, the command is scheduled before the worker runs again.
    scheduling_prefix = ["chrt", "--batch", 0, "taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    for number in range(10):
        postgres_env.enqueue_objects(f"x{number}", queue=f"q{number}")
        assert postgres_env.start_process(*scheduling_prefix, "ctq-worker", f"q{number}", "--", task).wait(20) == -9
    assert len(postgres_env.read_trace()) == 10
    wait_until(lambda: not any(map(is_running, postgres_env.read_trace())), 10)


def test_watchdog_terminates_command_after_worker_is_killed_by_name(postgres_env):
    postgres_env.enqueue_objects("x")
    worker = postgres_env.start_process(
        "ctq-worker", "q", "--", postgres_env.write_script("trace $$; wait_for_file never")
    )
    wait_until(postgres_env.read_trace)
    postgres_env.run_command("pkill", "-KILL", "--session", worker.pid, "ctq-worker")
    assert worker.wait(20) == -9
    wait_until(lambda: not is_running(postgres_env.read_trace()[0]), 10)


def test_command_terminated_by_watchdog_has_no_outcome(postgres_env):
    postgres_env.enqueue_objects("x")
    task = postgres_env.write_script('trace $$; [ -e again ] || { trap "exit 0" TERM; wait_for_file never; }')
    worker = postgres_env.start_process("ctq-worker", "q", "--watch", "--", task, stderr=subprocess.DEVNULL)
    wait_until(lambda: postgres_env.get_status()["running"])
    worker.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_running(postgres_env.read_trace()[0]))
    postgres_env.create_flag_file("again")
    worker.send_signal(signal.SIGCONT)
    wait_until(lambda: not postgres_env.get_pending(), 40)
    assert len(postgres_env.read_trace()) == 2


def test_long_queue_lock_terminates_no_command(postgres_env, postgres):
    postgres_env.enqueue_objects("slow", "quick")
    worker = postgres_env.start_process(
        "ctq-worker", "q", "-j2", "--", postgres_env.write_script('trace "$1"; wait_for_file "go-$1"')
    )
    wait_until(lambda: len(postgres_env.read_trace()) == 2)
    holder = postgres_env.start_process("psql", "-XAtq", postgres.url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print(
        "begin; select pg_advisory_xact_lock(hashtext('ctq queue'), id::int) from ctq.queues;",
        file=holder.stdin,
        flush=True,
    )
    holder.stdout.readline()
    postgres_env.create_flag_file("go-quick")
    lease_end = postgres.run_sql("select expires from ctq.sessions")
    wait_until(lambda: postgres.run_sql(f"select ctq.now() > {lease_end}") == "t")
    holder.communicate("commit;")
    postgres_env.create_flag_file("go-slow")
    assert worker.wait(20) == 0
    assert sorted(postgres_env.read_trace()) == ["quick", "slow"]
    assert postgres_env.get_pending() == []


def test_sigterm_stops_worker_during_database_outage(postgres_env, postgres):
    postgres_env.enqueue_objects("x")
    worker = postgres_env.start_process(
        "ctq-worker",
        "q",
        "--watch",
        "--",
        postgres_env.write_script("trace in; wait_for_file never"),
        stderr=subprocess.DEVNULL,
    )
    wait_until(postgres_env.read_trace)
    worker.terminate()
    postgres.stop()
    assert worker.wait(20) == 0


def test_workers_drain_queue_despite_sigkill_sigstop_and_server_crash(postgres_env, postgres):
    object_count, step_count = 20, 15
    postgres_env.run_ctq(
        "enqueue",
        "q",
        "--entries",
        "-",
        input="".join(f"u|1|t{step}|o{name}\n" for step in range(step_count) for name in range(object_count)),
    )
    task = postgres_env.write_script(
        'exec 8>"lock-$1"; flock -n 8 || trace overlap; trace "$1 ${CTQ_TASK#t}"; sleep 0.1'
    )

    def start_worker():
        return postgres_env.start_process(
            "ctq-worker", "q", "-j2", "--watch", "--attempts", 99, "--backoff", 0, "--", task, stderr=subprocess.DEVNULL
        )

    def wait_for_progress():
        initial_count = len(postgres_env.read_trace())
        wait_until(lambda: len(postgres_env.read_trace()) > initial_count + 15, 60)

    workers = [start_worker() for _ in range(4)]
    wait_for_progress()
    workers[0].send_signal(signal.SIGSTOP)
    for worker_index in (1, 2):
        wait_for_progress()
        workers[worker_index].kill()
        workers[worker_index] = start_worker()
    wait_for_progress()
    postgres.stop(signal.SIGQUIT)
    postgres.start()
    wait_until(lambda: not postgres_env.get_pending(), 120)
    history = postgres_env.get_records("log", "q")
    workers[0].send_signal(signal.SIGCONT)
    postgres_env.enqueue_objects("last", task="t0")
    wait_until(lambda: not postgres_env.get_pending())

    assert "overlap" not in postgres_env.read_trace()
    assert postgres_env.get_records("log", "q")[:-1] == history
    for name in range(object_count):
        executed_steps = [
            int(trace_line.split()[1]) for trace_line in postgres_env.read_trace() if trace_line.startswith(f"o{name} ")
        ]
        recorded_tasks = [
            event["task"] for event in history if event["object"] == f"o{name}" and event["outcome"] == "success"
        ]
        assert executed_steps == sorted(executed_steps)
        assert set(executed_steps) == set(range(step_count))
        assert recorded_tasks == [f"t{step}" for step in range(step_count)]


def test_killed_forward_creates_no_duplicates(postgres_env):
    directory = postgres_env.queue_directory / "q"
    rng = random.Random(7)
    dspace.enqueue_line(directory, "d|1|t|0")
    start_time = time.monotonic()
    postgres_env.run_ctq("forward", "q")
    forward_duration = time.monotonic() - start_time
    for number in range(1, 150):
        dspace.enqueue_line(directory, f"d|{1700000000000 + number}|t|{number}")
        forward = postgres_env.start_process("ctq", "forward", "q")
        time.sleep(rng.uniform(0, forward_duration / 2))
        forward.kill()
        forward.wait()
    postgres_env.run_ctq("forward", "q")
    assert postgres_env.get_pending() == [str(number) for number in range(150)]
    assert dspace.drain_queue(directory) == []


def test_watching_forward_and_worker_reconnect_after_outage(postgres_env, postgres):
    postgres_env.enqueue_objects()
    postgres_env.start_process("ctq", "forward", "q", "--watch", stderr=subprocess.DEVNULL)
    postgres_env.start_process(
        "ctq-worker", "q", "--watch", "--", postgres_env.write_script('trace "$1"'), stderr=subprocess.DEVNULL
    )
    postgres_env.run_command(
        sys.executable, dspace.__file__, "write", postgres_env.queue_directory / "q", "before", 3, "acknowledged"
    )
    wait_until(lambda: len(postgres_env.read_trace()) == 3 and postgres_env.get_status()["ticket"] is None)
    postgres.stop()
    postgres_env.run_command(
        sys.executable, dspace.__file__, "write", postgres_env.queue_directory / "q", "during", 3, "acknowledged"
    )
    assert postgres_env.run_ctq("forward", "q", exit_code=69)
    assert postgres_env.run_ctq("peek", "q", "--database", "none").stdout.count("during") == 3
    postgres.start()
    wait_until(lambda: len(postgres_env.read_trace()) == 6)
    assert sorted(postgres_env.read_trace()) == sorted((postgres_env.home / "acknowledged").read_text().split())


@pytest.mark.parametrize("url_source", ["environment", "configuration"])
def test_task_can_enqueue_without_seeing_password(postgres_env, url_source):
    url = postgres_env.variables["CTQ_DATABASE"] = postgres_env.database_url + "&password=made-up-word"
    if url_source == "configuration":
        postgres_env.write_config(f'database = "{url}"')
        del postgres_env.variables["CTQ_DATABASE"]
    postgres_env.enqueue_objects("a")
    postgres_env.run_worker("q", "--", postgres_env.write_script("env; ctq enqueue next t b"))
    output = postgres_env.get_records("log", "q")[0]["output"]
    assert "CTQ_QUEUE=q" in output
    assert "made-up-word" not in output
    assert postgres_env.get_pending("next") == ["b"]


def test_entry_from_sql_is_visible_and_ordered_before_it_has_an_id(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    postgres.run_sql("select ctq.enqueue('q', 't', 'b')")
    assert postgres_env.get_pending() == ["a", "b"]
    assert postgres_env.get_status()["pending"] == 2
    postgres_env.run_command("sh", "-c", "ctq export q | ctq import - --database none")
    assert parse_objects(postgres_env.run_ctq("peek", "q", "--database", "none").stdout) == ["a", "b"]
    postgres_env.enqueue_objects("c")
    assert postgres_env.get_pending() == ["a", "b", "c"]
