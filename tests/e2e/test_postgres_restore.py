"""A restore of the database under running workers."""

import subprocess

import pytest
from support.programs import wait_until


def dump_database(env):
    env.run_command("pg_dump", "-Fc", "-f", "backup.dump", env.database_url)


def restore_database(env, *options):
    env.run_command("pg_restore", "--clean", *options, "-d", env.database_url, "backup.dump")


def start_worker(env, script_body='trace "$1"'):
    task = env.write_script(script_body)
    return env.start_process("ctq-worker", "q", "--watch", "-j1", "--", task, stderr=subprocess.DEVNULL)


def wait_until_idle(postgres):
    wait_until(lambda: postgres.run_sql("select count(*) from ctq.sessions") == "0")


@pytest.mark.parametrize("options", [[], ["--single-transaction"]], ids=["plain", "single_transaction"])
def test_idle_worker_runs_entries_enqueued_after_restore(postgres_env, postgres, options):
    postgres_env.enqueue_objects("first")
    dump_database(postgres_env)
    postgres_env.enqueue_objects(*(f"old{number}" for number in range(5)))
    start_worker(postgres_env)
    wait_until(lambda: len(postgres_env.read_trace()) == 6)
    wait_until_idle(postgres)
    restore_database(postgres_env, *options)
    # The restored entry runs without a notification.
    wait_until(lambda: len(postgres_env.read_trace()) == 7)
    postgres_env.enqueue_objects("new1", "new2")
    wait_until(lambda: postgres_env.read_trace()[6:] == ["first", "new1", "new2"])


def test_restore_under_busy_worker_causes_no_overlap(postgres_env):
    postgres_env.enqueue_objects("a")
    dump_database(postgres_env)
    script_body = "trace start; trap 'sleep 0.5; trace end; exit 1' TERM; wait_for_file go"
    start_worker(postgres_env, script_body)
    wait_until(postgres_env.read_trace)
    restore_database(postgres_env)
    postgres_env.start_process("ctq-worker", "q", "--watch", "--", postgres_env.home / "task")
    wait_until(lambda: len(postgres_env.read_trace()) == 3)
    assert postgres_env.read_trace() == ["start", "end", "start"]
    postgres_env.create_flag_file("go")
    wait_until(lambda: not postgres_env.get_pending())


def test_worker_reconnects_after_journal_rows_are_removed(postgres_env, postgres):
    postgres_env.enqueue_objects("first")
    start_worker(postgres_env)
    wait_until(postgres_env.read_trace)
    wait_until_idle(postgres)
    postgres.run_sql("delete from ctq.journal")
    postgres_env.enqueue_objects("second")
    wait_until(lambda: not postgres_env.get_pending(), 40)
    assert postgres_env.read_trace() == ["first", "second"]


@pytest.mark.parametrize("statement", ["alter table ctq.packs drop constraint packs_pkey", "drop table ctq.version"])
def test_partly_restored_schema_is_unavailable(postgres_env, postgres, statement):
    postgres_env.enqueue_objects("a")
    postgres.run_sql(statement)
    assert "restore" in postgres_env.run_ctq("enqueue", "q", "t", "b", exit_code=69).stderr


@pytest.mark.parametrize("hidden_objects", [[], ["a", "b"]], ids=["next_entries", "pending_entries"])
def test_check_names_command_that_restores_hidden_entries(postgres_env, postgres, hidden_objects):
    postgres_env.write_config('[tasks.t]\ncommand = ["true"]\n')
    postgres_env.enqueue_objects(*range(10))
    postgres_env.run_worker("q")
    # The state that a stale worker of 2.0.0 leaves: a checkpoint above the last entry id.
    postgres.run_sql("update ctq.queues set last_entry = 0")
    postgres_env.enqueue_objects(*hidden_objects)
    assert postgres_env.get_pending() == []
    assert "ctq release q --hidden" in postgres_env.run_ctq("check", exit_code=1).stdout
    postgres_env.run_ctq("release", "q", "--hidden")
    postgres_env.enqueue_objects("c")
    assert postgres_env.get_pending() == [*hidden_objects, "c"]
    postgres_env.run_ctq("check")
