"""History storage, and the log, show, failed and status queries on it."""

import csv
import io
import subprocess

import pytest
from support.programs import ACCOUNT, snapshot_tree, wait_until

EVENT_COUNT = 60_000


def read_outcomes(env, *arguments):
    return [(event["object"], event["outcome"]) for event in env.get_records("log", *arguments)]


def enqueue_and_run(env, *objects, task="t", queue="q", command="true"):
    env.enqueue_objects(*objects, task=task, queue=queue)
    env.run_worker(queue, "-j1", "--attempts", 1, "--", command, exit_code=0 if command == "true" else 1)


def fill_history(env):
    """Records EVENT_COUNT events, which fill several sealed segments."""
    env.enqueue_objects(*(f"object-{n}" for n in range(EVENT_COUNT)))
    env.run_worker("q", "-j1", "--batch", 1000, "--", "true")


def test_every_outcome_is_stored_and_counted(env):
    fill_history(env)
    assert [name for name, _ in read_outcomes(env, "q")] == [f"object-{n}" for n in range(EVENT_COUNT)]
    assert read_outcomes(env, "--object", "object-5") == [("object-5", "success")]
    assert read_outcomes(env, "--last", 2) == [(f"object-{EVENT_COUNT - n}", "success") for n in (2, 1)]
    assert len(read_outcomes(env, "--last", EVENT_COUNT - 5)) == EVENT_COUNT - 5
    status = env.get_status()
    assert status["finished_last_day"] == status["run_times"][0]["runs"] == EVENT_COUNT
    assert 0 < status["history_bytes"] < 3_000_000
    assert f'ctq_history_bytes{{queue="q"}} {status["history_bytes"]}' in env.run_ctq("status", "--prometheus").stdout
    assert sum(row["success"] for row in env.get_records("report")) == EVENT_COUNT


def test_zstdcat_reads_sealed_segment(file_env):
    fill_history(file_env)
    lines = file_env.run_command("zstdcat", min(file_env.queue_directory.glob("q/.ctq/log/*.zst"))).stdout.split("\n")
    assert lines[1].split("\t")[4:6] == ["success", "finished"]
    assert lines[2].endswith("|t|object-0")


@pytest.mark.parametrize(
    "corruption, expected_word", [("flip bits", "corrupt"), ("truncate", "corrupt"), ("delete", "missing")]
)
def test_corrupt_segment_is_reported_and_other_segments_are_read(file_env, corruption, expected_word):
    fill_history(file_env)
    segment = min(file_env.queue_directory.glob("q/.ctq/log/*.zst"))
    content = segment.read_bytes()
    segment.write_bytes(
        content[:-50] + (bytes(byte ^ 1 for byte in content[-50:]) if corruption == "flip bits" else b"")
    )
    if corruption == "delete":
        segment.unlink()
    result = file_env.run_ctq("log", "q")
    assert expected_word in result.stderr
    assert "object-0 " not in result.stdout
    assert f"object-{EVENT_COUNT - 1} " in result.stdout


def test_corrupt_segment_summary_loses_no_event(file_env):
    fill_history(file_env)
    segment = min(file_env.queue_directory.glob("q/.ctq/log/*.zst"))
    segment.write_bytes(segment.read_bytes()[:20] + b"?" + segment.read_bytes()[21:])
    assert file_env.get_status()["finished_last_day"] == EVENT_COUNT
    assert read_outcomes(file_env, "--object", "object-0")


def test_history_queries_modify_no_file(file_env):
    file_env.write_config('[queues.q]\nkeep_history = "1ms"')
    enqueue_and_run(file_env, "a")
    snapshot = snapshot_tree(file_env.queue_directory)
    for arguments in (["log"], ["show", "a"], ["report", "--html"], ["status"]):
        file_env.run_ctq(*arguments)
    assert snapshot_tree(file_env.queue_directory) == snapshot


def test_actions_are_recorded_with_account(env):
    enqueue_and_run(env, "bad", "worse", command="false")
    env.enqueue_objects("kept", "dropped", "kept", "later")
    env.run_ctq("cancel", "q", "--object", "dropped", "--dry-run")
    env.run_ctq("cancel", "q", "--object", "dropped")
    env.run_ctq("dequeue", "q", "--ticket", 7, "--limit", 1)
    env.run_ctq("release", "q", 7, "--remove")
    env.run_ctq("dequeue", "q", "--ticket", 8)
    env.run_ctq("release", "--stuck", "--older-than", "0")
    env.run_ctq("dequeue", "q", "--", "cat")
    env.run_ctq("retry", "q", "--object", "bad")
    env.run_ctq("cancel", "q", "--failed", "--all")
    env.run_ctq("pause", "q")
    env.run_ctq("resume", "q")
    actions = env.get_records("log")[2:]
    assert [(event["object"], event["outcome"]) for event in actions] == [
        ("dropped", "cancelled"),
        ("kept", "released"),
        ("kept", "duplicate"),
        (None, "unlocked"),
        ("later", "released"),
        ("bad", "retried"),
        ("worse", "cancelled"),
        (None, "paused"),
        (None, "resumed"),
    ]
    assert {event["account"] for event in actions if event["outcome"] != "duplicate"} == {ACCOUNT}
    assert env.get_status()["finished_last_day"] == 2
    assert read_outcomes(env, "--outcome", "cancelled", "--object", "worse") == [("worse", "cancelled")]


def test_forward_records_no_outcome(postgres_env):
    postgres_env.run_ctq("enqueue", "q", "t", "a", "--database", "none")
    postgres_env.run_ctq("forward", "q")
    assert postgres_env.get_pending() == ["a"]
    assert not postgres_env.get_records("log", "--database", "none")


def test_failed_request_is_listed_once_until_it_succeeds(env):
    for _ in range(2):
        enqueue_and_run(env, "a", "b", "c", command="false")
    assert env.get_status()["failed"] == len(env.get_records("failed", "q")) == 3
    enqueue_and_run(env, "a", task="other")
    enqueue_and_run(env, "b")
    env.enqueue_objects("c")
    env.run_ctq("dequeue", "q", "--", "cat")
    assert [event["object"] for event in env.get_records("failed", "q")] == ["a", "c"]


def test_repeated_failures_keep_failed_list_bounded(file_env):
    sizes = []
    for _ in range(8):
        enqueue_and_run(file_env, *range(400), command="false")
        sizes.append((file_env.queue_directory / "q/.ctq/failed").stat().st_size)
    assert max(sizes) < 6 * sizes[0]
    assert file_env.get_status()["failed"] == 400


@pytest.mark.parametrize("removal_state", ["pending", "done", "failed", "released"])
def test_retry_skips_failure_superseded_by_removal(env, removal_state):
    env.write_config("[tasks.removeaip]\ndestructive = true\naffects_others = false")
    enqueue_and_run(env, "a", "b", task="transmitaip", command="false")
    env.enqueue_objects("a", task="removeaip")
    if removal_state in ("done", "failed"):
        env.run_worker("q", "--attempts", 1, "--", "true" if removal_state == "done" else "false", exit_code=None)
    if removal_state == "released":
        env.run_ctq("dequeue", "q", "--", "cat")
    # The second call reads the failed list that the first call rewrote.
    for _ in range(2):
        assert "a later removeaip has superseded it" in env.run_ctq("retry", "q").stderr
    assert "transmitaip|a" not in env.run_ctq("peek", "q").stdout
    assert "b" in env.get_pending()
    env.run_ctq("retry", "q", "--object", "a", "--task", "transmitaip")
    assert "transmitaip|a" in env.run_ctq("peek", "q").stdout


def test_removal_in_other_queue_supersedes_only_earlier_failure(env):
    env.write_config("[tasks.removeaip]\ndestructive = true\naffects_others = false")
    enqueue_and_run(env, "earlier", task="removeaip", queue="other")
    enqueue_and_run(env, "earlier", "later", command="false")
    enqueue_and_run(env, "later", task="removeaip", queue="other")
    env.run_ctq("retry", "q")
    assert env.get_pending() == ["earlier"]


def test_show_prints_timeline_across_queues(env):
    enqueue_and_run(env, "a", "other")
    enqueue_and_run(env, "a", queue="broken", command="false")
    for queue in ("later", "busy", "idle"):
        env.enqueue_objects("a", queue=queue)
    env.run_worker("later", "--", "false", exit_code=None)
    env.start_process("ctq-worker", "busy", "--", env.write_script("trace; wait_for_file go"))
    wait_until(env.read_trace)
    get_states = lambda: [(line["queue"], line["state"]) for line in env.get_records("show", "a")]  # noqa: E731
    wait_until(lambda: ("busy", "running") in get_states())
    assert get_states() == [
        ("q", "past"),
        ("broken", "past"),
        ("later", "past"),
        ("broken", "failed"),
        ("busy", "running"),
        ("idle", "pending"),
        ("later", "waiting"),
    ]
    assert env.get_records("log", "q")[0].items() <= env.get_records("show", "a")[0].items()
    assert "now waiting in later" in env.run_ctq("show", "a").stdout
    assert "no queue has a record of 'b'" in env.run_ctq("show", "b").stderr


def test_log_merges_queues_and_filters_by_time(env):
    for name, queue in (("a", "z"), ("b", "q"), ("c", "z")):
        enqueue_and_run(env, name, queue=queue)
    events = env.get_records("log")
    assert [(event["queue"], event["object"]) for event in events] == [("z", "a"), ("q", "b"), ("z", "c")]
    middle_time = events[1]["time"]
    assert read_outcomes(env, "--since", middle_time, "--until", middle_time) == [("b", "success")]
    assert len(read_outcomes(env, "--since", "1w", "--until", events[2]["time"][:10])) == 3
    assert "no such date" in env.run_ctq("log", "--since", "2027-02-30", exit_code=64).stderr
    assert "is after --until" in env.run_ctq("log", "--since", "1d", "--until", "2d", exit_code=64).stderr
    assert "expected one of" in env.run_ctq("log", "--outcome", "failed", exit_code=64).stderr


def test_log_follow_prints_each_event_once_across_sealing(env):
    enqueue_and_run(env, "old", "last")
    with open(env.home / "trace", "w") as trace_file:
        env.start_process("ctq", "log", "--follow", "--last", 1, stdout=trace_file, stderr=subprocess.STDOUT)
    wait_until(env.read_trace)
    fill_history(env)
    enqueue_and_run(env, "elsewhere", queue="new")
    wait_until(lambda: len(env.read_trace()) >= EVENT_COUNT + 2)
    assert sorted(line.split()[2] for line in env.read_trace()) == sorted(
        ["last", "elsewhere", *(f"object-{n}" for n in range(EVENT_COUNT))]
    )


def test_log_follow_detects_created_and_recreated_history(env):
    env.write_config("[queues.q]\n[queues.other]")
    enqueue_and_run(env, "first", queue="other")
    with open(env.home / "trace", "w") as trace_file:
        env.start_process("ctq", "log", "q", "other", "--follow", stdout=trace_file, stderr=subprocess.STDOUT)
    wait_until(env.read_trace)
    enqueue_and_run(env, "later")
    wait_until(lambda: len(env.read_trace()) == 2)
    env.run_ctq("delete", "q", "--force")
    # The second event is printed only after a complete poll of the deleted queue.
    for count, name in enumerate(("one", "two"), 3):
        enqueue_and_run(env, name, queue="other")
        wait_until(lambda: len(env.read_trace()) == count)
    enqueue_and_run(env, "anew")
    wait_until(lambda: len(env.read_trace()) == 5)
    assert [line.split()[2] for line in env.read_trace()] == ["first", "later", "one", "two", "anew"]


def test_csv_output_escapes_formulas(file_env):
    names = ["=1+1", "+x", "@x", 'a";=1', "a,b"]
    file_env.enqueue_objects(*names)
    file_env.run_worker("q", "-j1", "--", file_env.write_script(r"printf ' =cmd\033\n'"))
    rows = list(csv.DictReader(io.StringIO(file_env.run_ctq("log", "--csv").stdout)))
    assert [row["object"] for row in rows] == ["'" + name for name in names[:3]] + names[3:]
    assert rows[0]["output"].startswith("' =cmd\\x1b")


def test_keep_history_prunes_events_and_queries_warn(env):
    fill_history(env)
    size = env.get_status()["history_bytes"]
    env.write_config('[queues.q]\nkeep_history = "1d"')
    env.run_worker("q", "--", "true")
    assert env.get_status()["finished_last_day"] == EVENT_COUNT
    # Every existing event exceeds this age. The limit is removed before the next event is recorded.
    env.write_config('[queues.q]\nkeep_history = "1ms"')
    env.run_worker("q", "--", "true")
    env.write_config("")
    enqueue_and_run(env, "new")
    assert read_outcomes(env) == [("new", "success")]
    assert env.get_status()["history_bytes"] < size / 100
    for arguments in (
        ["log"],
        ["show", "object-1"],
        ["report"],
        ["enqueue", "q", "t", "x", "--unless-done-within", "1d"],
    ):
        assert "was pruned" in env.run_ctq(*arguments).stderr
    assert env.run_ctq("log", "--since", env.get_records("log")[0]["time"]).stderr == ""


def test_gap_marker_of_format_2_is_reported(file_env):
    enqueue_and_run(file_env, "a")
    (file_env.queue_directory / "q/.ctq/history-gap-1000-2000").touch()
    assert "has a gap from" in file_env.run_ctq("log", "q").stderr


def damage_last_log(env, damage):
    """Damages the commit for object "b", which is the last one."""
    if env.database_url:
        statements = {
            "delete": "delete from ctq.logs",
            "truncate": "delete from ctq.logs where until = (select max(until) from ctq.logs)",
            "zero": "update ctq.logs set records = decode(repeat('00', length(records)), 'hex')",
            "change": "update ctq.logs set records = overlay(records placing 'x' from length(records) - 30)",
        }
        env.run_command("psql", "-Xq", env.database_url, "-c", statements[damage])
        return
    log = next(env.queue_directory.glob("q/.ctq/log/*.log"))
    content = log.read_bytes()
    damaged_contents = {
        "truncate": content[: content.rindex(b"\tevent")],
        "zero": bytes(len(content)),
        "change": content.replace(b"|b\n", b"|x\n"),
    }
    log.unlink() if damage == "delete" else log.write_bytes(damaged_contents[damage])


@pytest.mark.parametrize("damage", ["delete", "truncate", "zero", "change"])
def test_damage_at_the_end_of_the_history_stays_evident_after_later_events(env, damage):
    enqueue_and_run(env, "a")
    enqueue_and_run(env, "b")
    damage_last_log(env, damage)
    assert "segment 2 of the history" in env.run_ctq("show", "b", exit_code=None).stderr
    enqueue_and_run(env, "c")
    result = env.run_ctq("log", "q", "--object", "c")
    assert "segment 2 of the history" in result.stderr
