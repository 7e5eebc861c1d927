import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.marks import needs_namespaces
from support.programs import ACCOUNT, wait_until


def test_composite_key_has_one_holder(env):
    env.run_ctq("barrier", "enter", "user", "7")
    assert f"{ACCOUNT}@" in env.run_ctq("barrier", "enter", "user|7", exit_code=75).stderr
    env.run_ctq("barrier", "enter", "user")
    assert [line.split("\t")[0] for line in env.run_ctq("barrier", "list").stdout.splitlines()] == ["user", "user|7"]
    env.run_ctq("barrier", "exit", "user", "7")
    env.run_ctq("barrier", "exit", "user", "7", exit_code=66)
    env.run_ctq("barrier", "enter", "a\nb", exit_code=65)


def test_concurrent_enter_succeeds_exactly_once(env):
    with ThreadPoolExecutor(8) as pool:
        exit_codes = list(pool.map(lambda _: env.run_ctq("barrier", "enter", "k", exit_code=None).returncode, range(8)))
    assert sorted(exit_codes) == [0] + [75] * 7


def test_barrier_expires_with_lifetime_or_owner(env):
    owner = env.start_process("sleep", 60)
    env.run_ctq("barrier", "enter", "owned", "--owner", owner.pid)
    env.run_ctq("barrier", "enter", "brief", "--lifetime", "100ms")
    wait_until(lambda: env.run_ctq("barrier", "enter", "brief", exit_code=None).returncode == 0)
    env.run_ctq("barrier", "enter", "owned", exit_code=75)
    owner.kill()
    owner.wait()
    env.run_ctq("barrier", "enter", "owned")


def test_barrier_run_blocks_workers_on_its_object(env):
    env.enqueue_objects("a", "b")
    holder = env.start_process(
        "ctq",
        "barrier",
        "run",
        "a",
        "--",
        env.write_script("trace repair; wait_for_file go; trace repaired; exit 3", "repair"),
    )
    wait_until(env.read_trace)
    env.run_ctq("barrier", "exit", "a", exit_code=75)
    assert env.get_status()["barred"] == 1
    env.start_process("ctq-worker", "q", "--watch", "--", env.write_script('trace "$1"'))
    wait_until(lambda: "b" in env.read_trace())
    env.create_flag_file("go")
    wait_until(lambda: "a" in env.read_trace())
    assert holder.wait() == 3
    assert env.read_trace() == ["repair", "b", "repaired", "a"]


def test_worker_times_out_on_barrier(env):
    env.enqueue_objects("a", "b")
    env.run_ctq("barrier", "enter", "a")
    assert "barrier 'a'" in env.run_worker("q", "--", "true", exit_code=75).stderr
    assert env.get_pending() == ["a"]


@pytest.mark.parametrize("key", ["a|b", "ctq-escaped:a%7Cb"])
def test_barrier_blocks_object_that_is_stored_escaped(env, key):
    env.run_ctq("enqueue", "q", "t", "--objects", "-", "-0", input="a|b\0")
    env.run_ctq("barrier", "enter", key)
    env.run_worker("q", "--", "true", exit_code=75)
    env.run_ctq("barrier", "exit", "a|b")
    env.run_worker("q", "--", "true")


@needs_namespaces
@pytest.mark.parametrize("offset_seconds", [100000, -5])
def test_owner_is_alive_in_other_time_namespace(env, offset_seconds):
    unshare = ["unshare", "--time", "--fork", f"--boottime={offset_seconds}"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs time namespaces")
    owner = env.start_process("sleep", 60)
    env.run_command(*unshare, "ctq", "barrier", "enter", "inside", "--owner", owner.pid)
    env.run_ctq("barrier", "enter", "outside", "--owner", owner.pid)
    env.run_ctq("barrier", "enter", "inside", exit_code=75)
    env.run_command(*unshare, "ctq", "barrier", "enter", "outside", exit_code=75)
    owner.kill()
    owner.wait()
    env.run_ctq("barrier", "enter", "inside")
