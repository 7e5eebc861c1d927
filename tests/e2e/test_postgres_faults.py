"""Clock steps, restarts, locks and corrupt rows in the database."""

import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.programs import TestEnvironment as Environment
from support.programs import wait_until
from support.proxy import PostgresProxy
from support.servers import PostgresServer


def lock_rows(env, query):
    """Returns a psql process whose open transaction has locked the rows of `query`."""
    session = env.start_process("psql", "-XAtq", env.database_url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print(f"begin; select count(*) from ({query} for update) locked;", file=session.stdin, flush=True)
    assert session.stdout.readline() != "0\n"
    return session


def set_clock_offset(server, offset):
    (server.directory / "offset.new").write_text(offset + "\n")
    (server.directory / "offset.new").rename(server.directory / "offset")


def test_forward_step_of_database_clock_causes_no_overlap(home):
    with closing(PostgresServer()) as server, closing(Environment(home, server.url)) as env:
        server.stop()
        set_clock_offset(server, "+0")
        server.start(
            LD_PRELOAD=str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            FAKETIME_TIMESTAMP_FILE=str(server.directory / "offset"),
            FAKETIME_NO_CACHE="1",
            FAKETIME_DONT_FAKE_MONOTONIC="1",
        )
        env.enqueue_objects("a")
        task = env.write_script("trace start; wait_for_file go; trace end")
        workers = [env.start_process("ctq-worker", "q", "-j1", "--", task) for _ in range(2)]
        wait_until(env.read_trace)
        set_clock_offset(server, "+3600")
        env.run_ctq("barrier", "run", "a", "--", "true", exit_code=75)
        set_clock_offset(server, "+7200")
        env.run_ctq("dequeue", "q", "--", "true", exit_code=75)
        env.create_flag_file("go")
        assert [worker.wait(20) for worker in workers] == [0, 0]
        assert env.read_trace() == ["start", "end"]


def test_short_commands_reap_session_of_dead_worker(postgres_env, postgres):
    postgres_env.variables["CTQ_TIMINGS"] = "lease=3s"
    postgres_env.enqueue_objects("a")
    task = postgres_env.write_script('[ -e again ] || { touch again; kill -KILL "$PPID"; }')
    postgres_env.run_worker("q", "--", task, exit_code=-signal.SIGKILL)
    wait_until(
        lambda: postgres_env.run_worker("q", "--max-time", "1s", "--", task, exit_code=None)
        and not postgres_env.get_pending(),
        40,
    )
    assert [event["attempt"] for event in postgres_env.get_records("log", "q")] == [2]


@pytest.mark.parametrize("outage", ["restart", "crash", "disconnect"])
def test_database_outage_costs_no_attempt(postgres_env, postgres, outage):
    postgres_env.enqueue_objects("a")
    task = postgres_env.write_script("trace $CTQ_ATTEMPT; wait_for_file go")
    postgres_env.start_process("ctq-worker", "q", "--watch", "--attempts", 1, "--", task, stderr=subprocess.DEVNULL)
    wait_until(postgres_env.read_trace)
    # A synchronous commit makes the claim durable.
    postgres_env.enqueue_objects(queue="other")
    if outage == "disconnect":
        postgres.run_sql("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'ctq'")
    else:
        postgres.stop(signal.SIGINT if outage == "restart" else signal.SIGQUIT)
        postgres.start()
    wait_until(lambda: len(postgres_env.read_trace()) == 2, 40)
    assert postgres_env.read_trace() == ["1", "1"]


@pytest.mark.parametrize("arguments", [["enqueue", "q", "t", "b"], ["cancel", "q", "--object", "a"], ["status"]])
def test_connection_loss_after_any_message_exits_69(postgres_env, postgres, arguments):
    exit_codes = []
    while 0 not in exit_codes:
        postgres_env.enqueue_objects("a")
        with closing(PostgresProxy(postgres)) as proxy:
            proxy.last_message_number = len(exit_codes) + 1
            result = postgres_env.run_ctq("--database", proxy.url, *arguments, exit_code=None, timeout=20)
        assert result.returncode in (0, 69), result.stderr
        exit_codes.append(result.returncode)
    assert 69 in exit_codes


@pytest.mark.parametrize("table", ["queues", "packs", "histories", "journal"])
def test_row_lock_stalls_no_other_queue(postgres_env, postgres, table):
    postgres_env.enqueue_objects("done")
    postgres_env.run_worker("q", "--", "true")
    postgres.run_sql("select ctq.enqueue('q', 't', 'locked')")
    if table == "packs":
        postgres_env.enqueue_objects()
    holder = lock_rows(postgres_env, f"select from ctq.{table}")
    postgres_env.start_process("ctq-worker", "--all", "--watch", "--", postgres_env.write_script('trace "$1"'))
    for number in range(3):
        postgres_env.enqueue_objects(number, queue="other")
        wait_until(lambda: not postgres_env.get_pending("other"))
    holder.communicate("commit;")
    wait_until(lambda: not postgres_env.get_pending())
    assert sorted(postgres_env.read_trace()) == ["0", "1", "2", "locked"]


def test_suspended_delete_stalls_no_other_queue(postgres_env, postgres):
    postgres_env.enqueue_objects()
    postgres.run_sql("select ctq.enqueue('q', 't', 'a')")
    # The lock on the chunk keeps the deletion in its last statement, where it holds all its locks.
    holder = lock_rows(postgres_env, "select from ctq.packs")
    deletion = postgres_env.start_process("ctq", "delete", "q", "--force", stderr=subprocess.DEVNULL)
    holder.stdin.write(
        "do $$ begin while not exists (select from pg_locks where not granted) loop perform pg_sleep(0.01); end loop;"
        "end $$; select 1;\n"
    )
    holder.stdin.flush()
    holder.stdout.readline()
    deletion.send_signal(signal.SIGSTOP)
    holder.communicate("commit;")
    postgres_env.enqueue_objects("b", queue="other")
    postgres_env.start_process("ctq-worker", "--all", "--watch", "--", postgres_env.write_script('trace "$1"'))
    wait_until(postgres_env.read_trace)
    assert postgres_env.read_trace() == ["b"]
    assert postgres.run_sql("select count(*) from pg_stat_activity where state like 'idle in transaction%'") == "1"


def test_corrupt_journal_row_terminates_no_command_of_other_queue(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    postgres_env.enqueue_objects("b", queue="other")
    task = postgres_env.write_script('trace "$1"; wait_for_file go')
    postgres_env.start_process("ctq-worker", "--all", "--watch", "-j3", "--", task, stderr=subprocess.DEVNULL)
    wait_until(lambda: len(postgres_env.read_trace()) == 2)
    postgres.run_sql("insert into ctq.journal values (1, 1000, false, '{}', '', 'not a record')")
    postgres_env.enqueue_objects("unreadable")
    lease_end = postgres.run_sql("select max(expires) from ctq.sessions")
    wait_until(lambda: postgres.run_sql(f"select ctq.now() > {lease_end}") == "t")
    postgres_env.create_flag_file("go")
    wait_until(lambda: not postgres_env.get_pending("other"))
    assert sorted(postgres_env.read_trace()) == ["a", "b"]


def test_expired_session_in_corrupt_queue_stops_no_other_queue(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    postgres_env.enqueue_objects("b", queue="other")
    postgres.run_sql("insert into ctq.journal values (1, 1, false, '{}', '', 'not a record')")
    postgres.run_sql("insert into ctq.sessions (id, queue, holder, expires, lease) values (17, 1, 'x', 0, 0)")
    postgres_env.run_worker("--all", "--", postgres_env.write_script('trace "$1"'), exit_code=74)
    assert postgres_env.read_trace() == ["b"]


def test_expired_barriers_are_deleted(postgres_env, postgres):
    for number in range(5):
        postgres_env.run_ctq("barrier", "enter", number, "--lifetime", "1ms")
    postgres_env.run_ctq("barrier", "enter", "live", "--lifetime", "1h")
    postgres_env.run_ctq("barrier", "run", "last", "--", "true")
    assert postgres.run_sql("select encode(name, 'escape') from ctq.holds") == "live"


@pytest.mark.parametrize(
    "statement",
    [
        "delete from ctq.lists",
        "delete from ctq.lists where until = (select min(until) from ctq.lists)",
        "delete from ctq.lists where until = (select max(until) from ctq.lists)",
        "update ctq.lists set records = substr(records, 1, 9)",
        "update ctq.lists set records = decode(repeat('00', length(records)), 'hex')",
    ],
    ids=["all_missing", "first_missing", "last_missing", "truncated", "zeroed"],
)
def test_damaged_failed_list_is_reported(postgres_env, postgres, statement):
    def fail_object(name):
        postgres_env.enqueue_objects(name)
        postgres_env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)

    fail_object("a")
    fail_object("b")
    postgres.run_sql(statement)
    assert "corrupt" in postgres_env.run_ctq("failed", "q", exit_code=None).stderr
    assert "ctq failed q" in postgres_env.run_ctq("status", "q", "--check", exit_code=1).stdout
    fail_object("later")
    result = postgres_env.run_ctq("failed", "q", exit_code=None)
    assert "corrupt" in result.stderr
    assert "later" in result.stdout


@pytest.mark.parametrize(
    "statement",
    [
        "delete from ctq.packs",
        "update ctq.packs set lines = substr(lines, 1, length(lines) - 3)",
        "update ctq.packs set lines = decode(repeat('00', length(lines)), 'hex')",
    ],
    ids=["missing", "truncated", "zeroed"],
)
def test_damaged_delayed_entries_are_reported_and_never_delivered(postgres_env, postgres, statement):
    postgres_env.run_ctq("enqueue", "q", "t", "object", "--delay", "1h")
    postgres.run_sql(statement)
    assert "ctq.packs" in postgres_env.run_ctq("peek", "q", "--waiting", exit_code=74).stderr
    postgres.run_sql("update ctq.packs set due = 1")
    postgres_env.run_worker("q", "--", postgres_env.write_script('trace "$1"'), exit_code=None)
    assert postgres_env.read_trace() == []


def test_due_cancelled_and_deleted_delayed_entries_leave_no_index_row(postgres_env, postgres):
    for queue, delay in (("due", "1ms"), ("cancelled", "1h"), ("deleted", "1h")):
        postgres_env.run_ctq("enqueue", queue, "t", "a", "--delay", delay)
    postgres_env.run_worker("due", "--", "true")
    postgres_env.run_ctq("cancel", "cancelled", "--all")
    postgres_env.run_ctq("delete", "deleted", "--force")
    assert postgres.run_sql("select count(*) from ctq.delayed_packs") == "0"


@pytest.mark.parametrize("ticket", ["batch-12", "1000000000000"])
def test_age_is_time_since_enqueue(postgres_env, postgres, ticket):
    postgres_env.run_ctq("enqueue", "q", "t", "old", "--ticket", ticket)
    postgres.run_sql("update ctq.packs set enqueued = enqueued - 3600000")
    postgres_env.enqueue_objects("new")
    assert postgres_env.get_status()["oldest_seconds"] // 3600 == 1


def test_forwarded_entry_keeps_its_age(postgres_env):
    postgres_env.write_queue_files(queue0="d|1000000000000|t|a\n")
    postgres_env.run_ctq("forward", "q")
    assert postgres_env.get_status()["oldest_seconds"] > 365 * 86400


def test_peek_into_stalled_reader_holds_no_snapshot(postgres_env, postgres):
    postgres_env.enqueue_objects(*range(30_000))
    peek = postgres_env.start_process("ctq", "peek", "q", stdout=subprocess.PIPE)
    peek.stdout.readline()
    assert postgres.run_sql("select state from pg_stat_activity where application_name = 'ctq'") == "idle"
    assert len(peek.stdout.readlines()) == 29_999
