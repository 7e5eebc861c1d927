"""Reports, coverage and rolling audits."""

import csv
import hashlib
import html.parser
import io
import socket

from support.programs import parse_objects
from support.released_state import load_released_state

INVENTORY = "id,title\r\none,A\r\nfresh,B\r\ntwo,C\r\nunseen,D\r\nfresh,B again\r\nother,E\r\n"
COVERAGE_COMMAND = ["report", "q", "--task", "t", "--objects", "all.csv", "--column", "id"]


def create_audit_history(env):
    """Starts from the stored history of 2027-01-04, in which `one` and `two` succeeded, so those events are old.

    Then `two` fails, `fresh` succeeds, and `other` succeeds for a different task.
    """
    load_released_state(env, 1)
    env.run_ctq("cancel", "q", "--all")
    env.run_ctq("resume", "q")
    env.write_file("all.csv", "\ufeff" + INVENTORY)
    env.enqueue_objects("two", "fresh")
    env.enqueue_objects("other", task="u")
    env.run_worker("q", "-j1", "--attempts", 1, "--", env.write_script('echo "<b>$1"; [ "$1" != two ]'), exit_code=1)


def test_coverage_reports_state_of_each_object(env):
    create_audit_history(env)
    *rows, totals_row = env.get_records(*COVERAGE_COMMAND, "--within", "1d")
    assert [(row["object"], row["state"], bool(row["last_success"])) for row in rows] == [
        ("one", "overdue", True),
        ("fresh", "ok", True),
        ("two", "failed", True),
        ("unseen", "never", False),
        ("other", "never", False),
    ]
    assert totals_row["totals"] == {"objects": 5, "ok": 1, "overdue": 1, "unverified": 0, "never": 2, "failed": 1}
    table = list(csv.DictReader(io.StringIO(env.run_ctq(*COVERAGE_COMMAND, "--within", "36500d", "--csv").stdout)))
    assert table[0] == {"object": "one", "state": "ok", "last_success": rows[0]["last_success"], "reason": ""}
    assert env.run_ctq(*COVERAGE_COMMAND, "--within", "36500d").stdout.endswith(
        "5 objects: 2 ok, 0 overdue, 1 failed, 2 never, 0 unverified\n"
    )


def test_rolling_audit_enqueues_least_recently_attempted_first(env):
    create_audit_history(env)
    enqueue_command = ["enqueue", "q", "t", "--objects", "all.csv", "--column", "id", "--unless-done-within", "1d"]
    env.run_ctq(*enqueue_command, "--limit", 3)
    assert env.get_pending() == ["unseen", "other", "one"]
    env.run_ctq(*enqueue_command, "--limit", 1)
    assert env.get_pending() == ["unseen", "other", "one", "two"]


def test_release_counts_as_done_for_each_task(env):
    env.enqueue_objects("a", task="t,u")
    env.run_ctq("dequeue", "q", "--", "cat")
    env.run_ctq("enqueue", "q", "u,t", "a", "b", "--unless-done-within", "1d")
    env.run_ctq("enqueue", "q", "t,v", "a", "--unless-done-within", "1d")
    assert parse_objects(env.run_ctq("peek", "q").stdout) == ["b", "a"]


def test_report_counts_by_task_and_day(env):
    env.enqueue_objects("a", "bad")
    env.enqueue_objects("a", task="u")
    env.run_worker("q", "--attempts", 1, "--", env.write_script('[ "$1" != bad ]'), exit_code=1)
    *rows, failure = env.get_records("report", "--task", "t")
    assert {row["task"] for row in rows} == {"t"}
    assert rows[0]["median_seconds"] > 0
    assert (sum(row["success"] for row in rows), sum(row["error"] for row in rows)) == (1, 1)
    assert (failure["state"], failure["object"]) == ("failed", "bad")
    assert "1 open failure" in env.run_ctq("report").stdout
    assert env.run_ctq("report", "--until", "1d", "--csv").stdout.count("\n") == 1


def test_invalid_inventory_is_rejected_with_cause(file_env):
    file_env.enqueue_objects("a")
    result = file_env.run_ctq(*COVERAGE_COMMAND[:5], "-", "--within", "1d", input="a\nb|c\n", exit_code=65)
    assert "b|c" in result.stderr
    assert not result.stdout
    file_env.run_ctq(*COVERAGE_COMMAND, "--within", "1d", exit_code=66)
    file_env.run_ctq(*COVERAGE_COMMAND, exit_code=64)


class HtmlPage(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_html_report_is_self_contained_bounded_and_escaped(file_env):
    markup_name = "<script>alert('x')</script><img src=x>"
    file_env.enqueue_objects(markup_name)
    file_env.run_worker("q", "--attempts", 1, "--", file_env.write_script('echo "$1"; false'), exit_code=1)
    file_env.write_file("all", "".join(f"{name}\n" for name in [markup_name, *range(20_000)]))
    text = file_env.run_ctq(*COVERAGE_COMMAND[:5], "all", "--within", "1d", "--html").stdout
    page = HtmlPage(text)
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    assert page.text.count(markup_name) == 2
    assert "and 19,975 more" in page.text
    assert len(text) < 50_000
    assert not HtmlPage(file_env.run_ctq("report", "--html").stdout).tags & {"script", "img"}


def test_html_report_is_evidence_for_its_inventory_only(env):
    env.enqueue_objects("good", "bad-listed", "bad-restricted")
    script = env.write_script('echo "next to bad-restricted"; [ "$1" = good ]')
    env.run_worker("q", "--attempts", 1, "--", script, exit_code=1)
    env.enqueue_objects("scripted")
    env.run_ctq("dequeue", "q", "--", "cat")
    objects = ["scripted", "good", "bad-listed", *(f"new-{n}" for n in range(200))]
    env.write_file("all", "".join(f"{name}\n" for name in objects))
    page = HtmlPage(env.run_ctq(*COVERAGE_COMMAND[:5], "all", "--within", "1d", "--html").stdout)
    assert "restricted" not in page.text
    assert hashlib.sha256("".join(f"{name}\n" for name in sorted(objects)).encode()).hexdigest() in page.text
    for expected_text in ("203 objects", "4 events", "failures 1", "1, of which 1 unresolved", "only released"):
        assert expected_text in page.text
    assert f"{socket.gethostname()}{script}" in page.text
