"""Measures cost as a count of file-system calls, which is independent of machine load. bench/ measures time."""

from scenarios import PROCEED, run_stepped


def record_syscalls(env, *command):
    steps = []
    exit_code, message = run_stepped(env, command, lambda step: steps.append(step) or PROCEED)
    assert exit_code == 0, message
    return steps


def test_enqueue_syscall_count_is_independent_of_queue_length(file_env):
    file_env.enqueue_objects("a")
    baseline_count = len(record_syscalls(file_env, "ctq", "enqueue", "q", "t", "b"))
    file_env.enqueue_objects(*range(200_000))
    assert len(record_syscalls(file_env, "ctq", "enqueue", "q", "t", "b")) == baseline_count


def test_enqueue_syncs_once(file_env):
    file_env.enqueue_objects("a")
    steps = record_syscalls(file_env, "ctq", "enqueue", "q", "t", "b")
    assert [step.call for step in steps].count("fsync") == 1


def test_list_reads_no_queue_file(file_env):
    file_env.enqueue_objects("a")
    assert {step.call for step in record_syscalls(file_env, "ctq", "list")} == {"getdents64", "fstatat"}


def test_syscall_count_is_linear_in_queue_count(file_env):
    def count_syscalls(queue_count):
        for number in range(queue_count):
            file_env.enqueue_objects("a", queue=f"q{number}")
        return len(record_syscalls(file_env, "ctq", "status")) + len(
            record_syscalls(file_env, "ctq-worker", "--all", "--", "true")
        )

    assert count_syscalls(4) * 13 > count_syscalls(40)
