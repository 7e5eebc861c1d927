"""Batches: one command for several objects."""

import pytest
from test_worker import get_failures


def test_failed_batch_is_bisected_without_counting_attempts(env):
    env.enqueue_objects("a", "b", "bad", "c", "d")
    env.run_worker(
        "q",
        "-j1",
        "--batch",
        3,
        "--attempts",
        1,
        "--",
        env.write_script('trace "$*"; case "$*" in *bad*) exit 1; esac'),
        exit_code=1,
    )
    assert sorted(env.read_trace()) == ["a b", "a b bad", "bad", "c d"]
    assert list(get_failures(env)) == ["bad"]


@pytest.mark.parametrize("batch", [1, 3])
def test_spawn_failure_is_an_error(env, batch):
    env.write_file("task", "no first line").chmod(0o755)
    env.enqueue_objects(*range(batch))
    env.run_worker("q", "--batch", batch, "--attempts", 1, "--", "./task", exit_code=1)
    assert len(get_failures(env)) == batch
    assert "#!/bin/sh" in get_failures(env)["0"]["reason"]


def test_batch_respects_argument_size_limit(env):
    # Under a sanitizer, claiming these batches can take longer than the shortened lease.
    del env.variables["CTQ_TIMINGS"]
    env.enqueue_objects(*(f"{number:03000}" for number in range(3000)))
    env.run_worker("q", "--batch", 3000, "--", env.write_script("trace $#"))
    assert sum(map(int, env.read_trace())) == 3000
    assert 1 < len(env.read_trace()) < 20
