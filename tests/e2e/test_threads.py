"""Exercises every thread that the programs start. CI also runs this file under ThreadSanitizer."""

import os
import signal

from support.programs import wait_until

# With these, the queue is longer than what is read without a thread, and the history has several segments.
ENTRY_COUNT = 1500
PADDING = "x" * 4000


def enqueue_long_objects(env):
    env.enqueue_objects(*(f"{PADDING}{n}" for n in range(ENTRY_COUNT)))


def count_verified_events(env):
    return int(env.run_ctq("verify").stdout.split()[1])


def test_worker_seals_logs_while_it_appends(file_env):
    enqueue_long_objects(file_env)
    file_env.run_worker("q", "--batch", 20, "--", "true")
    assert count_verified_events(file_env) == ENTRY_COUNT
    assert len(list(file_env.queue_directory.glob("q/.ctq/log/*.zst"))) >= 2


def test_release_reads_ahead_and_seals_segments_in_parallel(file_env):
    enqueue_long_objects(file_env)
    assert file_env.run_ctq("dequeue", "q", "--", "wc", "-l").stdout == f"{ENTRY_COUNT}\n"
    assert count_verified_events(file_env) == ENTRY_COUNT


def test_standby_thread_reads_output_while_the_event_loop_is_blocked(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    # The loop blocks in its next lease renewal. The command then writes more than a pipe holds.
    script = postgres_env.write_script("trace started; wait_for_file frozen; sleep 1.5; seq 50000 >&2; trace written")
    worker = postgres_env.start_process("ctq-worker", "q", "--", script)
    wait_until(postgres_env.read_trace)
    backends = postgres.run_sql(
        "select pid from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"
    )
    for pid in backends.split():
        os.kill(int(pid), signal.SIGSTOP)
    try:
        postgres_env.write_file("frozen", "")
        wait_until(lambda: "written" in postgres_env.read_trace())
    finally:
        for pid in backends.split():
            os.kill(int(pid), signal.SIGCONT)
    assert worker.wait() == 0
