"""State written by versions 1.0.0 and 2.0.0. tests/data/README.md describes it."""

import shutil

import pytest
from support.programs import snapshot_tree
from support.released_state import DATA_DIRECTORY, load_released_state

VERSION_1_OUTCOMES = [("one", "success"), ("bad", "error"), ("two", "success"), ("slow", "error")]


@pytest.fixture
def version_1_env(env):
    return load_released_state(env, 1)


@pytest.fixture
def version_2_env(env):
    return load_released_state(env, 2)


def read_outcomes(env):
    return [(event["object"], event["outcome"]) for event in env.get_records("log", "q")]


def test_version_1_state_is_preserved(version_1_env):
    assert read_outcomes(version_1_env) == VERSION_1_OUTCOMES
    assert version_1_env.get_pending() == ["slow", "waiting"]
    assert [(event["object"], event["output"].strip()) for event in version_1_env.get_records("failed", "q")] == [
        ("bad", "no good")
    ]
    assert version_1_env.get_status()["paused"]
    assert version_1_env.get_status("held")["ticket"]["number"] == 7


def test_version_1_worker_resumes_attempts(version_1_env):
    version_1_env.run_ctq("resume", "q")
    version_1_env.run_ctq("retry", "q")
    version_1_env.run_worker("q", "--now", "-j1", "--", version_1_env.write_script('trace "$1 $CTQ_ATTEMPT"'))
    assert sorted(version_1_env.read_trace()) == ["bad 1", "slow 2", "waiting 1"]
    assert read_outcomes(version_1_env)[:6] == VERSION_1_OUTCOMES + [(None, "resumed"), ("bad", "retried")]
    version_1_env.run_ctq("release", "held", 7, "--remove")
    assert version_1_env.get_pending("held") == ["late"]
    assert version_1_env.get_records("log", "held")[0]["object"] == "taken"


def test_version_1_query_modifies_no_file_and_warns_of_incomplete_history(file_env):
    shutil.copytree(DATA_DIRECTORY / "format-1", file_env.queue_directory)
    snapshot = snapshot_tree(file_env.queue_directory)
    assert "may lack outcomes before" in file_env.run_ctq("show", "one").stderr
    assert snapshot_tree(file_env.queue_directory) == snapshot


def test_migration_preserves_role_privileges(postgres_env, postgres):
    postgres_env.run_command("psql", "-Xq", postgres_env.database_url, "-f", DATA_DIRECTORY / "schema-1.sql")
    postgres.run_sql("grant select on all tables in schema ctq to public")
    postgres_env.run_ctq("list")
    assert postgres.run_sql("select has_table_privilege('public', 'ctq.pieces', 'select')") == "t"
    assert postgres.run_sql("select has_table_privilege('public', 'ctq.pieces', 'insert')") == "f"


def test_version_1_claim_keeps_barrier_and_entry(postgres_env, postgres):
    postgres_env.run_command("psql", "-Xq", postgres_env.database_url, "-f", DATA_DIRECTORY / "schema-1.sql")
    postgres.run_sql(
        """insert into ctq.sessions select 9, 1, holder, ctq.now() + 3600000 from ctq.tickets;
        insert into ctq.holds (key, session, queue, entry)
            select chain # queue, 9, queue, id from ctq.entries where id = 5;
        delete from ctq.ready where id = 5"""
    )
    assert postgres_env.get_pending() == ["slow", "waiting"]
    assert postgres_env.run_ctq("barrier", "list").stdout.startswith("waiting\t")
    postgres_env.run_ctq("barrier", "run", "waiting", "--", "true", exit_code=75)


def test_version_2_history_is_read_from_sealed_segments_and_last_log(version_2_env):
    env = version_2_env
    assert read_outcomes(env) == [
        ("bad", "error"),
        ("dismissed", "error"),
        ("dismissed", "cancelled"),
        ("cancelled-delayed", "cancelled"),
        ("cancelled", "cancelled"),
        ("undone", "cancelled"),
        *((f"{number}-{'x' * 50_000}", "released") for number in range(86)),
        ("undone", "retried"),
        ("slow", "error"),
        ("half", "success"),
        ("half", "error"),
        (None, "paused"),
    ]
    assert env.run_ctq("log", "q").stderr == ""
    assert [record["state"] for record in env.get_records("show", "bad")] == ["past", "failed"]
    assert sum(row.get("error", 0) for row in env.get_records("report", "q")) == 4


def test_version_2_queue_state_is_preserved(version_2_env):
    env = version_2_env
    assert env.get_pending() == ["undone", "slow", "half", "slow", "barred"]
    assert env.get_status()["paused"]
    assert [(event["object"], event["output"]) for event in env.get_records("failed", "q")] == [("bad", "no good\n")]
    assert [(row["object"], row["state"], row["attempts"]) for row in env.get_records("peek", "q", "--waiting")] == [
        ("slow", "backing off", 1),
        ("half", "backing off", 1),
        ("barred", "barred", 0),
        ("delayed", "delayed", 0),
    ]


def test_version_2_barriers_are_held_until_exit(version_2_env):
    for key in ("barred", "reindex|nightly"):
        version_2_env.run_ctq("barrier", "enter", key, exit_code=75)
        version_2_env.run_ctq("barrier", "exit", key)
        version_2_env.run_ctq("barrier", "enter", key)


def test_version_2_ticket_removes_only_delivered_entry(version_2_env):
    version_2_env.run_ctq("dequeue", "held", exit_code=75)
    version_2_env.run_ctq("release", "held", 7, "--remove")
    assert version_2_env.get_pending("held") == ["late"]


def test_version_2_worker_resumes_attempts_and_task_lists(version_2_env):
    env = version_2_env
    task = env.write_script('trace "$1 $CTQ_TASK $CTQ_ATTEMPT"')
    env.run_ctq("resume", "q")
    env.run_ctq("barrier", "exit", "barred")
    env.run_ctq("retry", "q")
    env.run_worker("q", "-j1", "--", task)
    assert env.read_trace() == ["undone t 1", "barred t 1", "bad t 1"]
    env.run_worker("q", "-j1", "--now", "--", task)
    # The duplicate of slow was enqueued after the first attempt had started, so it runs too.
    assert sorted(env.read_trace()[3:]) == ["half second 2", "slow t 1", "slow t 2"]
    assert [env.get_status()[key] for key in ("pending", "failed", "delayed")] == [0, 0, 1]


def test_version_2_retry_cancelled_restores_each_open_cancellation_once(version_2_env):
    env = version_2_env
    for _ in range(2):
        env.run_ctq("retry", "q", "--cancelled")
        assert env.get_pending() == ["undone", "slow", "half", "slow", "barred", "cancelled"]
        delayed = [row for row in env.get_records("peek", "q", "--waiting") if row["state"] == "delayed"]
        assert [(row["object"], row["due"]) for row in delayed] == [
            ("cancelled-delayed", "2998-01-01T00:00:00.000Z"),
            ("delayed", "2999-01-01T00:00:00.000Z"),
        ]
