"""Lines that a script appends to a queue's file with `>>`, which takes no lock."""

import subprocess

from support import dspace
from support.programs import parse_objects, wait_until


def test_no_unlocked_append_is_lost_during_dequeue_and_enqueue(file_env):
    file_env.enqueue_objects(*range(20000))
    appender = file_env.start_process(
        "sh", "-c", 'for n in $(seq 300); do echo "u|1|t|typed$n" >> queues/q/queue0; sleep 0.002; done'
    )
    delivered, enqueued_count = [], 0
    while appender.poll() is None:
        delivered += parse_objects(file_env.run_ctq("dequeue", "q", "--limit", 50, "--", "cat").stdout)
        file_env.enqueue_objects(f"added{enqueued_count}")
        enqueued_count += 1
    expected = [
        *map(str, range(20000)),
        *(f"typed{n}" for n in range(1, 301)),
        *(f"added{n}" for n in range(enqueued_count)),
    ]
    assert sorted(delivered + file_env.get_pending()) == sorted(expected)


def test_appends_to_replaced_file_are_recovered_until_it_is_closed(file_env):
    file_env.enqueue_objects("a")
    with open(file_env.queue_directory / "q/queue0", "a", buffering=1) as queue_file:
        for name in ("b", "c"):
            file_env.run_ctq("dequeue", "q", "--", "cat")
            queue_file.write(f"u|1|t|{name}\n")
            assert file_env.get_pending() == [name]
        queue_file.write("u|1|t|10673/4")
        queue_file.flush()
        assert parse_objects(file_env.run_ctq("dequeue", "q", "--", "cat").stdout) == ["c"]
        queue_file.write("211\n")
    file_env.run_ctq("release", "--stuck")
    assert dspace.drain_queue(file_env.queue_directory / "q") == ["10673/4211"]
    assert not list(file_env.queue_directory.glob("q/.ctq/replaced-*"))


def test_partial_line_is_neither_split_nor_joined(file_env):
    file_env.enqueue_objects("a")
    with open(file_env.queue_directory / "q/queue0", "ab", buffering=0) as queue_file:
        queue_file.write(b"u|1|t|10673/4")
        file_env.enqueue_objects("b")
        assert parse_objects(file_env.run_ctq("dequeue", "q", "--", "cat").stdout) == ["a", "b"]
        queue_file.write(b"211\n")
    assert file_env.get_pending() == ["10673/4211"]


def test_watching_worker_runs_appended_entries(file_env):
    file_env.enqueue_objects("a")
    with open(file_env.queue_directory / "q/queue0", "a", buffering=1) as queue_file:
        file_env.start_process(
            "ctq-worker", "q", "--watch", "--", file_env.write_script('trace "$1"'), stderr=subprocess.DEVNULL
        )
        wait_until(lambda: file_env.read_trace() and file_env.get_status()["ticket"] is None)
        queue_file.write("u|1|t|late\n")
    wait_until(lambda: file_env.read_trace() == ["a", "late"])
