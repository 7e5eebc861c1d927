"""A long-running worker: stalls, external changes, fairness, and limits shared by several workers."""

import shutil
import signal
import subprocess
import sys

import pytest
from support import dspace
from support.marks import needs_namespaces
from support.programs import is_running, wait_until

QUEUE_LOCK = "pg_advisory_xact_lock(hashtext('ctq queue'), id::int)"
TRACE_SCRIPT = 'trace "$1"'


def start_watching_worker(env, *arguments):
    with open(env.home / "messages", "w") as log_file:
        return env.start_process("ctq-worker", "--watch", *arguments, stderr=log_file)


def read_worker_log(env):
    return (env.home / "messages").read_text()


def start_stopped_writer(env, queue):
    """Returns an enqueue process that was stopped by SIGSTOP while it holds the mutex of `queue`."""
    env.write_file("list", "".join(f"{number}\n" for number in range(300_000)))
    while True:
        writer = env.start_process("ctq", "enqueue", queue, "late", "--objects", "list")
        wait_until(lambda: writer.poll() is not None or (env.queue_directory / queue / "lock1").exists())
        writer.send_signal(signal.SIGSTOP)
        wait_until(lambda: writer.poll() is not None or "is stopped" in env.run_ctq("status").stdout)
        if writer.poll() is None:
            return writer


def test_stopped_writer_blocks_neither_other_queues_nor_timeouts(file_env):
    file_env.enqueue_objects("slow", "next", queue="big")
    file_env.write_script('[ "$1" = slow ] || exec echo "$1" >> done; trace $$; wait_for_file "go"')
    file_env.write_config(
        '[tasks.t]\ncommand = ["../../task", "{}"]\ntimeout = "4s"\nattempts = 1\n'
        '[tasks.late]\ncommand = ["true", "{}"]\nbatch = 9999'
    )
    worker = start_watching_worker(file_env, "--all", "-j1")
    wait_until(file_env.read_trace)
    writer = start_stopped_writer(file_env, "big")
    assert f"kill -CONT {writer.pid}" in file_env.run_ctq("status", "--check", exit_code=1).stdout
    file_env.enqueue_objects("elsewhere")
    wait_until(
        lambda: not is_running(file_env.read_trace()[0])
        and not file_env.get_pending()
        and "next" in (file_env.home / "done").read_text()
    )
    worker.terminate()
    assert worker.wait(20) == 0
    writer.send_signal(signal.SIGCONT)
    assert writer.wait(20) == 0
    assert not {"slow", "next"} & set(file_env.get_pending("big"))


def test_stopped_worker_does_not_block_other_worker(file_env):
    file_env.enqueue_objects(*range(100_000), queue="busy")
    stopped_worker = start_watching_worker(file_env, "busy", "--", "true")
    wait_until(lambda: file_env.get_status("busy")["running"])
    for number in range(15):
        stopped_worker.send_signal(signal.SIGSTOP)
        file_env.enqueue_objects(f"x{number}")
        file_env.run_worker("q", "--", "true")
        stopped_worker.send_signal(signal.SIGCONT)


def test_stalled_database_blocks_neither_timeouts_nor_signals(postgres_env, postgres):
    postgres_env.enqueue_objects("a", "b")
    worker = start_watching_worker(
        postgres_env, "q", "-j2", "--timeout", "2s", "--", postgres_env.write_script("trace $$; wait_for_file never")
    )
    wait_until(lambda: len(postgres_env.read_trace()) == 2)
    backend_pids = postgres.run_sql("select pid from pg_stat_activity where application_name = 'ctq'").split()
    postgres_env.run_command("kill", "-STOP", *backend_pids)
    try:
        wait_until(lambda: not any(map(is_running, postgres_env.read_trace())))
        worker.send_signal(signal.SIGTERM)
        worker.send_signal(signal.SIGINT)
        assert worker.wait(20) < 0
    finally:
        postgres_env.run_command("kill", "-CONT", *backend_pids, exit_code=None)


def test_locked_postgres_queue_does_not_block_other_queue(postgres_env, postgres):
    postgres_env.enqueue_objects("stuck", queue="locked")
    postgres_env.enqueue_objects(*range(100))
    holder = postgres_env.start_process("psql", "-XAtq", postgres.url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print(f"begin; select {QUEUE_LOCK} from ctq.queues where name = 'locked';", file=holder.stdin, flush=True)
    holder.stdout.readline()
    start_watching_worker(postgres_env, "--all", "-j1", "--", "true")
    wait_until(lambda: not postgres_env.get_pending())
    assert postgres_env.get_pending("locked") == ["stuck"]
    holder.communicate("commit;")
    wait_until(lambda: not postgres_env.get_pending("locked"))


def test_deleted_queue_does_not_interrupt_other_queue(file_env):
    file_env.enqueue_objects("slow", "never", queue="doomed")
    file_env.enqueue_objects("a", "b")
    worker = file_env.start_process(
        "ctq-worker", "doomed", "q", "-j1", "--", file_env.write_script('trace "$1"; wait_for_file go')
    )
    wait_until(file_env.read_trace)
    shutil.rmtree(file_env.queue_directory / "doomed")
    file_env.create_flag_file("go")
    assert worker.wait(20) in (0, 74)
    assert file_env.read_trace() == ["slow", "a", "b"]


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize(
    "replace_command",
    ["mv queues old; cp -a old queues", "rm -r queues", "mv queues/q old", "rm -r queues/q/.ctq queues/.ctq"],
)
def test_worker_reopens_replaced_directory(file_env, replace_command, is_busy):
    file_env.enqueue_objects("one")
    start_watching_worker(
        file_env,
        "--all",
        "-j3",
        "--",
        file_env.write_script('trace "$1"; [ "$1$CTQ_TASK" != onet ] || wait_for_file go' if is_busy else TRACE_SCRIPT),
    )
    wait_until(lambda: file_env.read_trace() and (is_busy or file_env.get_status()["ticket"] is None))
    # Retry, because the worker may create a file while its directory is being deleted.
    wait_until(
        lambda: file_env.run_command("sh", "-ec", replace_command.replace("rm -r", "rm -rf"), exit_code=None).returncode
        == 0
    )
    file_env.enqueue_objects("one", "two", task="again")
    wait_until(lambda: "two" in file_env.read_trace())
    assert file_env.read_trace().count("one") == 1 or not is_busy
    file_env.create_flag_file("go")
    wait_until(lambda: not file_env.get_pending())


@needs_namespaces
def test_worker_reopens_directory_after_mount(file_env):
    file_env.enqueue_objects("one")
    file_env.write_script(TRACE_SCRIPT, "each")
    file_env.write_script(
        "ctq-worker q --watch -- ./each & wait_for_file trace; mount -t tmpfs tmpfs queues; ctq enqueue q t two; wait"
    )
    file_env.start_process("unshare", "--mount", "./task")
    wait_until(lambda: file_env.read_trace() == ["one", "two"])


def test_config_is_reloaded_and_invalid_config_fails_no_entry(env):
    def format_task_config(*names):
        return "".join(f'[tasks.{name}]\ncommand = ["../../task", "{name} {len(names)}"]\n' for name in names)

    env.write_script('trace "$1"; [ "$CTQ_OBJECT" != slow ] || wait_for_file go')
    env.write_config(format_task_config("a"))
    env.enqueue_objects("slow", task="a")
    start_watching_worker(env, "q", "-j2")
    wait_until(env.read_trace)
    env.write_config(format_task_config("a", "b"))
    env.enqueue_objects("x", task="b,a")
    wait_until(lambda: env.read_trace() == ["a 1", "b 2", "a 2"])

    env.write_config(format_task_config("a", "b", "c") + "timout = 1")
    env.enqueue_objects("y", task="c")
    env.enqueue_objects("z", task="a")
    wait_until(lambda: len(env.read_trace()) == 4 and "timout" in read_worker_log(env))
    env.write_config(format_task_config("a", "b", "c"))
    env.create_flag_file("go")
    wait_until(lambda: not env.get_pending())
    assert env.read_trace()[3:] == ["a 2", "c 3"]
    assert env.get_status()["failed"] == 0
    assert read_worker_log(env).count("timout") == 1


def test_max_parallel_applies_across_workers_without_starvation(env):
    env.write_script('mkdir busy || trace overlap; trace "$CTQ_QUEUE"; sleep 0.05; rmdir busy')
    env.write_config('[tasks.t]\ncommand = ["../../task"]\nmax_parallel = 1')
    env.enqueue_objects(*range(2000), queue="long")
    env.enqueue_objects("a", "b", "c")
    start_watching_worker(env, "long")
    wait_until(env.read_trace)
    env.run_worker("q")
    assert "overlap" not in env.read_trace()
    assert env.read_trace().count("q") == 3
    assert env.get_pending("long")


def test_dspace_max_parallel_applies_across_workers(file_env):
    mock_dspace = f"{sys.executable} {dspace.__file__}"
    file_env.write_script(f'mkdir busy || touch overlap; {mock_dspace} "$@"; sleep 0.2; rmdir busy')
    file_env.write_config('[dspace]\ncommand = ["../../task"]\neperson = "admin@example.org"')
    for queue in "qr":
        file_env.enqueue_objects(f"ok/{queue}", queue=queue)
    workers = [file_env.start_process("ctq-worker", queue) for queue in "qr"]
    assert [worker.wait(30) for worker in workers] == [0, 0]
    assert not (file_env.home / "overlap").exists()


def test_failing_entry_without_backoff_causes_no_starvation(env):
    env.enqueue_objects("hot", "hot too", "a", "b")
    start_watching_worker(
        env, "q", "-j1", "--attempts", 999999, "--backoff", 0, "--", "sh", "-c", '[ "${0#hot}" = "$0" ]'
    )
    wait_until(lambda: env.get_pending() == ["hot", "hot too"])


def test_batching_resumes_after_outage(env):
    env.enqueue_objects(*range(100))
    task = env.write_script('[ -e up ] && trace "$#"')
    env.run_worker("q", "--batch", 50, "--", task, exit_code=1)
    env.create_flag_file("up")
    env.run_worker("q", "--now", "--batch", 50, "--", task)
    assert env.read_trace() == ["50", "50"]


def test_queues_share_slot_by_priority_and_wake_on_enqueue(env):
    task = env.write_script('trace "$1"; wait_for_file go')
    env.write_config(f'[queues.q17]\npriority = 1\n[tasks.t]\ncommand = ["{task}", "{{object}}"]\nmax_parallel = 1')
    env.enqueue_objects("first", queue="q0")
    env.start_process("ctq-worker", "--all", "--watch", "-j2")
    wait_until(env.read_trace)
    for number in range(1, 20):
        env.enqueue_objects(number, queue=f"q{number}")
    env.run_ctq("enqueue", "q3", "t", "late", "--delay", "2s")
    env.create_flag_file("go")
    wait_until(lambda: len(env.read_trace()) == 21)
    assert env.read_trace()[1] == "17"
    env.enqueue_objects("again", queue="q5")
    wait_until(lambda: env.read_trace()[-1] == "again")
