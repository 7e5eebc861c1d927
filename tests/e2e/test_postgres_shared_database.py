"""ctq in a shared database: privileges, role defaults, backups, and other clients' transactions."""

import re
import signal
import subprocess
from contextlib import closing

import pytest
from support.programs import SOURCE_DIRECTORY, wait_until
from support.servers import PostgresServer


@pytest.fixture
def guest_env(postgres_env, postgres):
    """A TestEnvironment that connects as role "guest" to a database owned by role "owner"."""
    postgres.run_sql("drop database if exists host with (force)")
    for role in ("guest", "owner", "reader"):
        postgres.run_sql(f"drop role if exists {role}; create role {role} login password 'made-up'")
    postgres.run_sql("create database host owner owner")
    postgres_env.get_role_url = lambda role: f"postgresql://{role}:made-up@/host?host={postgres.directory}"
    postgres_env.run_sql = lambda role, text, exit_code=0: postgres_env.run_command(
        "psql", "-XAtq", postgres_env.get_role_url(role), "-c", text, exit_code=exit_code
    )
    postgres_env.run_sql("owner", "grant create on database host to guest")
    postgres_env.variables["CTQ_DATABASE"] = postgres_env.get_role_url("guest")
    return postgres_env


def open_transaction(env, url, statement):
    session = env.start_process("psql", "-XAtq", url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print(f"begin; {statement};", file=session.stdin, flush=True)
    session.stdout.readline()
    return session


def test_database_owner_can_dump_and_restore_queues(guest_env):
    guest_env.enqueue_objects("done")
    guest_env.run_worker("q", "--", "true")
    guest_env.enqueue_objects("pending")
    dump = guest_env.run_command("pg_dump", guest_env.get_role_url("owner")).stdout
    guest_env.run_sql("guest", "drop schema ctq cascade")
    guest_env.run_command("psql", "-Xq", "-v", "ON_ERROR_STOP=1", guest_env.get_role_url("ctq"), input=dump)
    guest_env.enqueue_objects("new")
    assert guest_env.get_pending() == ["pending", "new"]
    assert guest_env.get_records("log", "q")[0]["object"] == "done"


def test_read_only_commands_create_no_schema(guest_env):
    guest_env.write_config("[queues.q]")
    for command in (
        "status",
        "list",
        "peek q",
        "peek q --waiting",
        "failed q",
        "log",
        "show a",
        "report",
        "barrier list",
        "servers",
        "tail q",
        "wait q",
        "check",
    ):
        guest_env.run_ctq(*command.split())
    assert guest_env.run_sql("owner", "select count(*) from pg_namespace where nspname = 'ctq'").stdout == "0\n"


def test_precreated_schema_and_documented_grants_are_sufficient(guest_env):
    guest_env.run_sql("ctq", "revoke create on database host from guest; create schema ctq authorization guest")
    guest_env.enqueue_objects("a")
    read_grants, write_grants = re.findall(
        r"```sql\n(grant usage.*?)```", (SOURCE_DIRECTORY / "docs/postgresql.md").read_text(), re.S
    )
    guest_env.run_sql("guest", read_grants.replace("monitor", "reader"))
    guest_env.variables["CTQ_DATABASE"] = guest_env.get_role_url("reader")
    assert guest_env.get_status()["pending"] == 1
    guest_env.run_ctq("enqueue", "q", "t", "b", exit_code=74)
    guest_env.run_sql("guest", write_grants.replace("curator", "reader"))
    guest_env.enqueue_objects("b")
    assert guest_env.run_worker("q", "--rate", "10/s", "--", guest_env.write_script("sleep 0.1")).stderr == ""
    assert guest_env.get_pending() == []


def test_role_default_settings_cause_no_errors(guest_env):
    for setting in (
        "default_transaction_isolation = 'repeatable read'",
        "idle_in_transaction_session_timeout = 1",
        "lock_timeout = 1",
    ):
        guest_env.run_sql("ctq", f"alter role guest set {setting}")
    # This setting exists from PostgreSQL 17. Its timer already runs during the first statement.
    if guest_env.run_sql("ctq", "select 1 from pg_settings where name = 'transaction_timeout'").stdout:
        guest_env.run_sql("ctq", "alter role guest set transaction_timeout = '500ms'")
    writers = [guest_env.start_process("ctq", "enqueue", "q", "t", number) for number in range(4)]
    assert [writer.wait(30) for writer in writers] == [0] * 4
    guest_env.enqueue_objects(*range(4, 20_000))
    assert len(guest_env.get_pending()) == 20_000
    application_session = open_transaction(guest_env, guest_env.get_role_url("ctq"), "lock ctq.packs; select 1")
    writer = guest_env.start_process("ctq", "enqueue", "q", "t", "last")
    application_session.communicate("select pg_sleep(1); commit;")
    assert writer.wait(30) == 0
    assert guest_env.get_pending()[-1] == "last"


def test_primary_is_selected_from_host_list(postgres_env, postgres):
    with closing(PostgresServer()) as standby:
        standby.stop()
        (standby.directory / "data/standby.signal").touch()
        standby.start()
        postgres_env.run_ctq("enqueue", "q", "t", "lost", "--database", standby.url, exit_code=69)
        postgres_env.run_ctq("enqueue", "q", "t", "a", "--database", f"{standby.url},{postgres.directory}")
    assert postgres_env.get_pending() == ["a"]


def test_unreplicated_commit_prints_warning(postgres_env, postgres):
    postgres_env.enqueue_objects("a")
    postgres.run_sql("alter system set synchronous_standby_names = 'absent'")
    postgres.run_sql("select pg_reload_conf()")
    try:
        wait_until(lambda: postgres.run_sql("show synchronous_standby_names") == "absent")
        for attempt in range(100):
            writer = postgres_env.start_process("ctq", "enqueue", "q", "t", attempt, stderr=subprocess.PIPE)
            wait_until(
                lambda: postgres.run_sql(
                    "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'"
                )
                or writer.poll() is not None
            )
            if message := writer.communicate(timeout=20)[1]:
                break
    finally:
        postgres.run_sql("alter system reset synchronous_standby_names")
        postgres.run_sql("select pg_reload_conf()")
    assert "might not have been replicated" in message


@pytest.mark.parametrize("command", [["barrier", "run", "k"], ["dequeue", "q"]])
def test_command_keeps_lock_without_inheriting_connection_or_password(guest_env, command):
    guest_env.enqueue_objects("a")
    holder = guest_env.start_process(
        "ctq", *command, "--", guest_env.write_script("trace $(env) $(ls -l /proc/$$/fd); wait_for_file go")
    )
    wait_until(guest_env.read_trace)
    assert "socket" not in guest_env.read_trace()[0]
    assert "made-up" not in guest_env.read_trace()[0]
    holder.kill()
    holder.wait()
    guest_env.run_ctq(*command, "--", "cat", exit_code=75)
    guest_env.create_flag_file("go")
    wait_until(lambda: guest_env.run_ctq(*command, "--", "cat", exit_code=None).returncode == 0)


@pytest.mark.parametrize("command", ["ctq-worker q", "ctq dequeue q", "ctq barrier run k"])
def test_command_can_connect_without_seeing_pgpassword(guest_env, command):
    guest_env.run_sql("ctq", r"alter role guest password 'made-up:wo\rd'")
    guest_env.variables["CTQ_DATABASE"] = guest_env.get_role_url("guest").replace(":made-up", "")
    guest_env.run_ctq("list", exit_code=69)
    guest_env.variables["PGPASSWORD"] = r"made-up:wo\rd"
    guest_env.enqueue_objects("a")
    guest_env.run_command(
        *command.split(), "--", guest_env.write_script("cat > /dev/null; trace $(env); ctq enqueue next t b")
    )
    assert "PATH=" in guest_env.read_trace()[0]
    assert "made-up" not in guest_env.read_trace()[0]
    assert guest_env.get_pending("next") == ["b"]


def test_sql_enqueue_is_transactional_and_does_not_block(guest_env):
    guest_env.enqueue_objects("before")
    guest_env.run_sql("owner", "begin; select ctq.enqueue('q', 't', 'never'); rollback")
    application_session = open_transaction(
        guest_env, guest_env.get_role_url("owner"), "select ctq.enqueue('q', 'one, two', 'ä b'), 1"
    )
    guest_env.enqueue_objects("meanwhile")
    guest_env.start_process("ctq-worker", "q", "--watch", "-j1", "--", guest_env.write_script('trace "$CTQ_TASK $1"'))
    wait_until(lambda: len(guest_env.read_trace()) == 2)
    application_session.communicate("commit;")
    wait_until(lambda: guest_env.read_trace() == ["t before", "t meanwhile", "one ä b", "two ä b"])


def test_sql_enqueue_validates_like_cli(postgres_env, postgres):
    postgres_env.enqueue_objects()
    cases = [(name, "t", "a") for name in ("", ".q", "-q", "a/b", "x" * 201, "q\x01")]
    cases += [("q", tasks, "a") for tasks in ("", ",", "a b", "-t", "a,-b", "a|b", 'a"', "a,,b", "a, b")]
    cases += [("q", "t", name) for name in ("", "-a", "a|b", " a", "a ", "a\nb", "a\tb", "a'b", "x" * 65536)]
    for case in cases:
        call = f"select ctq.enqueue({', '.join(f'$x${value}$x$' for value in case)})"
        sql_result = postgres_env.run_command("psql", "-Xq", postgres.url, "-c", call, exit_code=None)
        assert (sql_result.returncode == 0) == (
            postgres_env.run_ctq("enqueue", "--", *case, exit_code=None).returncode == 0
        ), case
    requests = [
        line.split("|", 2)[2] for line in postgres_env.run_ctq("peek", "q", "--keep-duplicates").stdout.splitlines()
    ]
    assert requests[::2] == requests[1::2]
    assert len(requests) == 8


def test_stopped_writer_blocks_no_other_client(postgres_env, postgres):
    postgres_env.enqueue_objects("first")
    postgres_env.write_file("many", "".join(f"o{number}\n" for number in range(1_000_000)))
    writer = postgres_env.start_process("ctq", "enqueue", "q", "t", "--objects", "many")
    wait_until(
        lambda: postgres.run_sql("select pg_relation_size('ctq.packs') > 8192") == "t" or writer.poll() is not None, 60
    )
    writer.send_signal(signal.SIGSTOP)
    postgres_env.enqueue_objects("second")
    postgres_env.run_worker("q", "--batch", 50_000, "--", "true")
    assert {"first", "second"} <= {
        event["object"] for event in postgres_env.get_records("log", "q", "--match", "[fs]*")
    }


def test_duplicates_are_removed_at_any_distance(postgres_env):
    postgres_env.enqueue_objects("a", *range(3000), "a")
    postgres_env.enqueue_objects(*(f"far{number}" for number in range(20_000)), "a", task="t")
    postgres_env.run_worker("q", "-j1", "--rate", "1/h", "--max-time", "1s", "--", "true")
    assert "a" not in postgres_env.get_pending()
    postgres_env.enqueue_objects("a")
    postgres_env.run_ctq("cancel", "q", "--match", "far*")
    assert postgres_env.get_pending() == [*map(str, range(3000)), "a"]


def test_schema_is_created_and_used_under_publication_for_all_tables(guest_env):
    guest_env.run_sql("ctq", "create publication changes for all tables")
    guest_env.run_ctq("enqueue", "q", "t", "a", "--delay", "1ms")
    guest_env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    guest_env.run_ctq("retry", "q")
    assert guest_env.get_pending() == ["a"]


def test_documented_setup_and_restore_need_no_superuser(guest_env, postgres):
    postgres.run_sql("drop role if exists documented; alter role owner createrole")
    setup = re.search(r"```sql\n( *create role.*?)```", (SOURCE_DIRECTORY / "docs/postgresql.md").read_text(), re.S)[1]
    guest_env.run_sql("owner", re.sub(r"(?<!schema) ctq\b", " documented", setup).replace("…", "made-up"))
    guest_env.variables["CTQ_DATABASE"] = guest_env.get_role_url("documented")
    guest_env.enqueue_objects("dumped")
    owner_url = guest_env.get_role_url("owner")
    guest_env.run_command("pg_dump", "-Fc", "-n", "ctq", "-f", "backup.dump", owner_url)
    guest_env.enqueue_objects("discarded")
    guest_env.run_command("pg_restore", "--clean", "--single-transaction", "-d", owner_url, "backup.dump")
    guest_env.enqueue_objects("new")
    assert guest_env.get_pending() == ["dumped", "new"]


@pytest.mark.parametrize("password", ["wrong", ""], ids=["wrong", "missing"])
def test_watching_worker_backs_off_after_rejected_login(guest_env, password):
    guest_env.variables["CTQ_DATABASE"] = guest_env.get_role_url("guest").replace("made-up", password)
    worker = guest_env.start_process("ctq-worker", "--all", "--watch", "--", "true", stderr=subprocess.PIPE)
    assert worker.stderr.readline().endswith("; reconnecting in 4 seconds\n")


@pytest.mark.parametrize(
    "url_suffix, delay", [("&dbname=absent", "4 seconds"), ("/absent", "1 second")], ids=["rejected", "down"]
)
def test_reconnect_delay_distinguishes_rejection_from_outage(postgres_env, url_suffix, delay):
    postgres_env.variables["CTQ_DATABASE"] += url_suffix
    worker = postgres_env.start_process("ctq-worker", "--all", "--watch", "--", "true", stderr=subprocess.PIPE)
    assert worker.stderr.readline().endswith(f"; reconnecting in {delay}\n")


@pytest.mark.parametrize("parameter", ["oauth_client_secret", "scram_client_key"])
def test_task_sees_no_credential_parameter(postgres_env, parameter):
    # libpq rejects these parameters before version 18, so application_name is a stand-in that carries their names.
    postgres_env.variables["CTQ_DATABASE"] += f"&application_name={parameter}-made-up"
    postgres_env.enqueue_objects("a")
    postgres_env.run_worker("q", "--", postgres_env.write_script("trace $(env); ctq enqueue next t b"))
    assert "made-up" not in postgres_env.read_trace()[0]
    assert postgres_env.get_pending("next") == ["b"]
