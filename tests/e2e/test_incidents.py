"""`ctq report --incidents`."""

import csv
import io

from support.programs import ACCOUNT


def run_failing_worker(env):
    env.run_worker("q", "-j1", "--attempts", 1, "--", env.write_script('echo "=no $1"; [ -e "$1" ]'), exit_code=1)


def test_incidents_give_each_resolution(env):
    env.enqueue_objects("restored", "rerun", "changed", "released", "worse", "queued")
    run_failing_worker(env)
    env.run_ctq("cancel", "q", "--failed", "--object", "changed")
    env.enqueue_objects("released")
    env.run_ctq("dequeue", "q", "--", "cat")
    env.create_flag_file("restored")
    env.create_flag_file("rerun")
    env.run_ctq("retry", "q", "--object", "restored", "--object", "worse")
    env.enqueue_objects("rerun", "rerun")
    run_failing_worker(env)
    env.run_ctq("retry", "q", "--object", "queued")
    rows = env.get_records("report", "--incidents")
    assert [(row["object"], row["resolution"], row["resolved_by"], bool(row["resolved_at"])) for row in rows] == [
        ("restored", "succeeded", ACCOUNT, True),
        ("rerun", "succeeded", None, True),
        ("changed", "dismissed", ACCOUNT, True),
        ("released", "open", None, False),
        ("worse", "failed_again", ACCOUNT, True),
        ("queued", "retrying", ACCOUNT, False),
        ("worse", "open", None, False),
    ]
    assert "exit 1" in rows[0]["reason"]
    assert env.run_ctq("report", "--incidents").stdout.endswith("7 incidents, 3 unresolved\n")
    assert env.get_records("report", "--incidents", "--since", rows[-1]["time"]) == rows[-1:]
    assert env.get_records("report", "--incidents", "--until", rows[-2]["time"]) == rows[:-1]
    assert env.get_records("report", "--incidents", "--task", "other") == []
    table = list(csv.DictReader(io.StringIO(env.run_ctq("report", "--incidents", "--csv").stdout)))
    assert list(table[0]) == list(rows[0])
    assert table[0]["output"].startswith("'=no restored")
