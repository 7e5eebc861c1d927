"""The fields that tell where, when and by which command an outcome was produced."""

import csv
import hashlib
import io
import socket

import pytest
from support.programs import wait_until


def compute_digest(*words):
    return hashlib.sha256("".join(f"{word}\0" for word in words).encode()).hexdigest()


@pytest.mark.parametrize("command", [["log", "q"], ["failed", "q"], ["show", "a"]])
def test_outcome_identifies_command_without_its_arguments(env, command):
    env.enqueue_objects("a")
    env.run_worker("q", "--attempts", 1, "--", "false", "secret", exit_code=1)
    event = env.get_records(*command)[0]
    assert event["host"] == socket.gethostname()
    assert event["program"] == "false"
    assert event["command_digest"] == compute_digest("false", "secret")
    assert "secret" not in str(event)


def test_batch_shares_run_id_and_start_time(env):
    env.enqueue_objects("a", "b")
    env.run_worker("q", "--batch", 2, "--", "true")
    env.enqueue_objects("c")
    env.run_worker("q", "--", "true")
    first, second, third = env.get_records("log", "q")
    assert (first["run_id"], first["started_at"]) == (second["run_id"], second["started_at"])
    assert first["started_at"] <= first["time"]
    assert third["run_id"] != first["run_id"]
    assert [event["sequence"] for event in (first, second, third)] == [1, 2, 3]


def test_csv_has_same_provenance_as_json(file_env):
    file_env.enqueue_objects("a")
    file_env.run_worker("q", "--", "true")
    (event,) = file_env.get_records("log", "q")
    (row,) = csv.DictReader(io.StringIO(file_env.run_ctq("log", "q", "--csv").stdout))
    names = list(row)[list(row).index("sequence") :]
    assert {name: row[name] for name in names} == {name: str(event[name] or "") for name in names}


def test_killed_event_names_its_request(env):
    env.enqueue_objects("a")
    env.start_process("ctq-worker", "q", "--", env.write_script("trace in; wait_for_file never"))
    wait_until(env.read_trace)
    env.run_ctq("kill", "q", "--all")
    (event,) = env.get_records("log", "q")
    assert event["outcome"] == "killed"
    assert int(event["kill_request_id"], 16) != 0
