"""Fences (tasks with `affects_others`) and the removal of duplicates, on both stores."""

import subprocess

from support.programs import wait_until


def enqueue_requests(env, *requests):
    env.run_ctq("enqueue", "q", "--entries", "-", input="".join(f"u|1|{request}\n" for request in requests))


def test_fence_preserves_order_of_earlier_and_later_entries(env):
    enqueue_requests(
        env, "put|item", "put|other", "removeaip|box1", "removeaip|box2", "removeaip|box1", "put|item", "put|item"
    )
    worker = env.start_process(
        "ctq-worker", "q", "-j8", "--", env.write_script('trace "$CTQ_TASK $1"; wait_for_file "go-$CTQ_TASK"')
    )
    wait_until(lambda: len(env.get_status()["running"]) == 2)
    assert "removeaip on 'box1' affects other objects" in env.run_ctq("status").stdout
    env.create_flag_file("go-put")
    wait_until(
        lambda: {run["object"] for run in env.get_status()["running"]} == {"box1", "box2"}
        and len(env.read_trace()) >= 4
    )
    assert env.get_status()["fence"]["held_back"] == 1
    assert len(env.read_trace()) == 4
    env.create_flag_file("go-removeaip")
    assert worker.wait(20) == 0
    assert [trace_line.split()[0] for trace_line in env.read_trace()] == ["put", "put", "removeaip", "removeaip", "put"]


def test_fence_skips_backing_off_entry_and_blocks_during_own_backoff(env):
    env.write_config("[tasks.purge]\naffects_others = true")
    enqueue_requests(env, "put|a", "purge|box", "put|b")
    env.run_worker("q", "--backoff", "1h", "--", env.write_script('trace "$1"; false'), exit_code=1)
    assert env.read_trace() == ["a", "box"]
    assert "--now" in env.run_ctq("status").stdout
    env.run_worker("q", "--now", "--attempts", 2, "--", "./task", exit_code=1)
    assert env.read_trace()[2:] == ["a", "box", "b"]


def test_fence_waits_for_earlier_barred_entry(env):
    enqueue_requests(env, "put|a", "removeaip|box")
    env.run_ctq("barrier", "enter", "a")
    env.run_worker("q", "--", "true", exit_code=75)
    assert env.get_pending() == ["a", "box"]


def test_fence_preserves_order_across_workers(postgres_env):
    enqueue_requests(
        postgres_env, *(f"{task}|{task}{n}" for _ in range(8) for task in ("put", "removeaip") for n in range(5))
    )
    task = postgres_env.write_script('trace "$CTQ_TASK"; sleep 0.01; trace "$CTQ_TASK"')
    for _ in range(3):
        postgres_env.start_process("ctq-worker", "q", "-j2", "--watch", "--", task)
    wait_until(lambda: not postgres_env.get_pending(), 60)
    assert postgres_env.read_trace() == (["put"] * 10 + ["removeaip"] * 10) * 8


def test_cancel_by_user_keeps_duplicate_of_other_user(env):
    env.enqueue_objects("slow")
    for user in ("alice", "bob"):
        env.run_ctq("enqueue", "q", "t", "x", "--user", user)
    worker = env.start_process("ctq-worker", "q", "-j1", "--", env.write_script("trace in; wait_for_file go"))
    wait_until(env.read_trace)
    env.run_ctq("pause", "q")
    env.create_flag_file("go")
    assert worker.wait(20) == 0
    env.run_ctq("cancel", "q", "--user", "alice")
    assert [entry["user"] for entry in env.get_records("peek", "q")] == ["bob"]


def test_duplicate_is_promoted_if_original_cannot_start(env):
    for user in ("-x", "-y", "good", "other"):
        env.run_ctq("enqueue", "q", "t", "x", f"--user={user}")
    env.enqueue_objects("x", task="later")
    env.run_worker("q", "--", env.write_script('trace "$1"'), "{user}", exit_code=1, stderr=subprocess.DEVNULL)
    assert env.read_trace() == ["good", "tester"]
    assert env.get_pending() == []


def test_object_with_parent_directory_component_is_rejected(env):
    env.write_file("outside", "")
    env.write_file("archive/x", "")
    env.enqueue_objects("../outside")
    env.run_worker("q", "--", "rm", "archive/{object}", exit_code=1)
    assert (env.home / "outside").exists()
    assert "'..'" in env.get_records("failed", "q")[0]["reason"]
