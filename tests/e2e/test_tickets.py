"""enqueue, dequeue, release and cancel, on both stores."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.programs import ACCOUNT, parse_objects, wait_until


def dequeue_objects(env, *options, **run_options):
    return parse_objects(env.run_ctq("dequeue", "q", *options, **run_options).stdout)


def test_dequeue_delivers_each_request_once_without_messages(env):
    enqueue_result = env.run_ctq("enqueue", "q", "a, b", "9/1", "9/2", "9/1")
    dequeue_result = env.run_ctq("dequeue", "q", "--ticket", 7)
    release_result = env.run_ctq("release", "q", 7, "--remove")
    assert re.fullmatch(r"tester\|\d{13}\|a,b\|9/1\ntester\|\d{13}\|a,b\|9/2\n", dequeue_result.stdout)
    assert (
        enqueue_result.stdout
        + enqueue_result.stderr
        + dequeue_result.stderr
        + release_result.stdout
        + release_result.stderr
        == ""
    )
    assert env.get_pending() == []


def test_held_queue_rejects_readers_and_accepts_writers(env):
    env.enqueue_objects("a", "b")
    dequeue_objects(env, "--ticket", 7)
    env.enqueue_objects("c", "a")
    error_message = env.run_ctq("dequeue", "q", exit_code=75).stderr
    assert "ticket 7" in error_message
    assert f"{ACCOUNT}@" in error_message
    assert "ctq release q 7" in error_message
    env.run_ctq("cancel", "q", "--all", exit_code=75)
    env.run_ctq("release", "q", 8, "--remove", exit_code=66)
    env.run_ctq("release", "q", 7, "--remove")
    env.run_ctq("release", "q", 7, "--remove", exit_code=66)
    assert env.get_pending() == ["c", "a"]


def test_limit_removes_only_delivered_entries_and_their_duplicates(env):
    lines = [
        "transmitaip|a",
        "transmitaip|b",
        "transmitaip|a",
        "t|c",
        "removeaip|a",
        "transmitaip|a",
        "transmitaip|b",
        "t|c",
    ]
    env.run_ctq("enqueue", "q", "--entries", "-", input="".join(f"u|1|{line}\n" for line in lines))
    assert dequeue_objects(env, "--ticket", 1, "--limit", 2) == ["a", "b"]
    env.run_ctq("release", "q", 1, "--remove")
    assert env.get_pending() == ["c", "a", "a", "b", "c"]
    env.run_worker("q", "-j1", "--", env.write_script('trace "$CTQ_TASK $1"'))
    assert env.read_trace() == ["t c", "removeaip a", "transmitaip a", "transmitaip b", "t c"]


def test_keep_duplicates_disables_filter(env):
    env.enqueue_objects("a", "a")
    assert dequeue_objects(env, "--keep-duplicates", "--", "sh", "-c", "cat; exit 3", exit_code=3) == ["a", "a"]
    env.write_config("[queues.q]\nkeep_duplicates = true")
    assert env.get_status()["unique"] == 2
    env.run_worker("q", "--", env.write_script('trace "$1"'))
    assert env.read_trace() == ["a", "a"]


def test_generated_ticket_prints_release_command(env):
    env.enqueue_objects("a")
    env.run_ctq(*re.search(r"ctq (release .*)", env.run_ctq("dequeue", "q").stderr)[1].split())
    assert env.get_pending() == []


def test_expired_ticket_number_is_rejected(env):
    env.enqueue_objects("a")
    dequeue_objects(env, "--ticket", 1, "--lease", "100ms")
    wait_until(lambda: env.get_status()["ticket"] is None)
    env.run_ctq("release", "q", 1, "--remove", exit_code=66)
    assert "--stuck" in env.run_ctq("dequeue", "q", "--ticket", 1, exit_code=75).stderr
    assert dequeue_objects(env, "--ticket", 2) == ["a"]
    env.run_ctq("release", "q", 2)
    assert "ticket 1" in env.run_ctq("release", "--stuck").stdout
    assert dequeue_objects(env, "--ticket", 1) == ["a"]


def test_ticket_expires_when_owner_exits(env):
    env.enqueue_objects("a")
    owner = env.start_process("sleep", 60)
    dequeue_objects(env, "--ticket", 1, "--owner", owner.pid)
    assert env.run_ctq("release", "--stuck", "--older-than", 0).stdout == ""
    assert env.get_status()["ticket"]["state"] == "owned"
    owner.kill()
    owner.wait()
    assert dequeue_objects(env, "--ticket", 2) == ["a"]
    env.run_ctq("dequeue", "q", "--owner", owner.pid, exit_code=64)


def test_release_stuck_frees_ownerless_ticket_only_with_older_than(env):
    env.enqueue_objects("a")
    dequeue_objects(env, "--ticket", 1)
    assert "ctq release q 1" in env.run_ctq("release", "--stuck", exit_code=75).stderr
    env.run_ctq("release", "--stuck", "--older-than", "1h", exit_code=75)
    assert "would free ticket 1" in env.run_ctq("release", "--stuck", "--older-than", 0, "--dry-run").stdout
    assert "freed ticket 1" in env.run_ctq("release", "q", "--stuck", "--older-than", 0).stdout
    assert dequeue_objects(env) == ["a"]


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-", "| head -n 1"])
def test_stdout_write_error_leaves_no_ticket(env, redirection):
    env.enqueue_objects(*range(20000))
    env.run_command("bash", "-o", "pipefail", "-c", f"ctq dequeue q --ticket 1 {redirection}", exit_code=74)
    assert (env.get_status()["ticket"], env.get_status()["pending"]) == (None, 20000)


def test_reader_killed_during_output_leaves_no_ticket(env):
    env.enqueue_objects(*range(20000))
    reader = env.start_process("ctq", "dequeue", "q", "--ticket", 1, stdout=subprocess.PIPE)
    reader.stdout.readline()
    env.enqueue_objects("meanwhile")
    env.run_ctq("release", "q", 1, exit_code=75)
    reader.kill()
    wait_until(lambda: env.get_status()["ticket"] is None)
    assert len(dequeue_objects(env)) == 20001


def test_command_exit_code_determines_removal(env):
    env.enqueue_objects("a")
    env.run_ctq("dequeue", "q", "--", "sh", "-c", "exit 9", exit_code=9)
    env.run_ctq("dequeue", "q", "--", "sh", "-c", "kill $$", exit_code=143)
    env.run_ctq("dequeue", "q", "--", "no-such-command", exit_code=66)
    assert dequeue_objects(env, "--", "cat") == ["a"]
    assert env.run_ctq("dequeue", "q", "--", "echo", "ran").stdout == ""


@pytest.mark.parametrize("count", [3, 20000])
def test_command_with_unread_input_removes_nothing(env, count):
    env.enqueue_objects(*range(count))
    assert "did not read all" in env.run_ctq("dequeue", "q", "--", "head", "-2", exit_code=74).stderr
    assert "timeout" in env.run_ctq("dequeue", "q", "--lease", "1h", "--", "cat", exit_code=64).stderr
    assert (env.get_status()["ticket"], env.get_status()["pending"]) == (None, count)


def test_command_keeps_ticket_when_ctq_is_killed(env):
    env.enqueue_objects("a")
    reader = env.start_process(
        "ctq",
        "dequeue",
        "q",
        "--",
        env.write_script("exec 3>/dev/null 4>&3 5>&3 6>&3 7>&3 8>&3 9>&3; trace in; wait_for_file go"),
    )
    wait_until(env.read_trace)
    reader.kill()
    reader.wait()
    env.run_ctq("dequeue", "q", exit_code=75)
    env.create_flag_file("go")
    assert dequeue_objects(env, "--wait", "20s") == ["a"]


def test_dequeue_wait_returns_on_enqueue_or_timeout(env):
    env.enqueue_objects()
    assert dequeue_objects(env, "--wait", "50ms") == []
    reader = env.start_process("ctq", "dequeue", "q", "--wait", "60s", "--", "cat", stdout=subprocess.PIPE)
    env.enqueue_objects("a")
    assert parse_objects(reader.communicate(timeout=20)[0]) == ["a"]


def test_cancel_removes_selection(env):
    env.enqueue_objects("a", "b", "a", task="x,y")
    env.enqueue_objects("a", "c", task="z")
    env.run_ctq("cancel", "q", exit_code=64)
    assert parse_objects(env.run_ctq("cancel", "q", "--task", "y", "--object", "a", "--dry-run").stdout) == ["a", "a"]
    env.run_ctq("cancel", "q", "--task", "y", "--object", "a")
    env.run_ctq("cancel", "q", "--user", "somebody")
    assert env.get_pending() == ["b", "a", "c"]
    env.run_ctq("cancel", "q", "--all")
    assert env.get_pending() == []


def test_capacity_rejects_entire_enqueue_or_waits(env):
    env.write_config("[queues.q]\ncapacity = 3")
    env.enqueue_objects("a", "b")
    env.run_ctq("enqueue", "q", "t", "c", "d", exit_code=75)
    env.run_ctq("enqueue", "q", "t", 1, 2, 3, 4, "--wait", "1h", exit_code=75)
    writer = env.start_process("ctq", "enqueue", "q", "t", "c", "d", "--wait", "60s")
    env.run_ctq("cancel", "q", "--object", "a")
    assert writer.wait(20) == 0
    assert env.get_pending() == ["b", "c", "d"]


def test_pause_blocks_only_readers(env):
    env.enqueue_objects("a")
    env.run_ctq("pause", "q")
    env.enqueue_objects("b")
    assert "ctq resume q" in env.run_ctq("dequeue", "q", exit_code=75).stderr
    assert env.run_worker("q", "--", "false").stderr == ""
    env.run_ctq("resume", "q")
    env.run_ctq("pause", "q", "--for", "200ms")
    assert dequeue_objects(env, "--wait", "20s") == ["a", "b"]


def test_only_enqueue_creates_queue(env):
    env.enqueue_objects(queue="replication")
    env.enqueue_objects(queue="Zebra")
    env.write_config("[queues.planned]")
    for command in ("dequeue", "peek", "status", "failed", "retry", "log", "pause", "resume"):
        assert "did you mean 'replication'" in env.run_ctq(command, "replicaton", exit_code=66).stderr
    assert env.run_ctq("dequeue", "planned", "--ticket", 1).stdout == ""
    env.run_ctq("release", "planned", 1, "--remove")
    assert env.run_ctq("list").stdout == "Zebra\nreplication\n"


def test_invalid_utf8_round_trips_and_json_is_valid(env):
    env.run_ctq("enqueue", "q", "a,b", "caf\udce9", "caf\udce8", '[x,y] "z"\\', "--user", "Zoë", "--ticket", "7")
    assert env.get_pending() == ["caf\udce9", "caf\udce8", '[x,y] "z"\\']
    first_record, _, third_record = env.get_records("peek", "q")
    assert bytes.fromhex(first_record["hex"]).endswith(b"|caf\xe9")
    assert third_record == {"user": "Zoë", "ticket": "7", "tasks": ["a", "b"], "task": "a", "object": '[x,y] "z"\\'}


def test_concurrent_writers_and_readers_preserve_order(env):
    env.enqueue_objects()
    entries_per_writer = 40

    def write_entries(writer):
        for number in range(entries_per_writer):
            env.enqueue_objects(f"{writer}-{number}")

    def read_entries():
        while not all(writer.done() for writer in writers) or env.get_pending():
            assert env.run_ctq(
                "dequeue", "q", "--limit", 7, "--", "sh", "-c", "cat >> got", exit_code=None
            ).returncode in (
                0,
                75,
            )

    with ThreadPoolExecutor(10) as pool:
        writers = [pool.submit(write_entries, writer) for writer in range(8)]
        for future in [*writers, pool.submit(read_entries), pool.submit(read_entries)]:
            future.result()
    delivered = parse_objects((env.home / "got").read_text())
    for writer in range(8):
        assert [name for name in delivered if name.startswith(f"{writer}-")] == [
            f"{writer}-{number}" for number in range(entries_per_writer)
        ]
