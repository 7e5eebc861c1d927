"""The faults that `status` reports to cron, Nagios and Prometheus."""

import json
import re
import time

import pytest
from support.marks import needs_namespaces
from support.programs import SOURCE_DIRECTORY, TOOLS_DIRECTORY

PROMTOOL = TOOLS_DIRECTORY / "usr/bin/promtool"
ALERT_RULES = SOURCE_DIRECTORY / "packaging/ctq-alerts.yml"
PERFORMANCE_DATA = r"( \w+=\d+[sB]?;\d*;;0)+"


def parse_metrics(text):
    samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in samples}


def get_metrics(env, *queues):
    result = env.run_ctq("status", "--prometheus", *queues)
    assert result.stderr == ""
    return parse_metrics(result.stdout)


def evaluate_alerts(env, metrics, minutes=16):
    """Returns the names of the alerts that fire after Prometheus has scraped `metrics` for `minutes`."""
    # promtool's clock starts at 0.
    values = {series: 0 if series == "ctq_status_timestamp_seconds" else value for series, value in metrics.items()}
    test = {
        "interval": "1m",
        "input_series": [{"series": series, "values": f"{value:.0f}+0x{minutes}"} for series, value in values.items()],
        "promql_expr_test": [{"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{minutes}m", "exp_samples": []}],
    }
    path = env.write_file("alerts-test.json", json.dumps({"rule_files": [str(ALERT_RULES)], "tests": [test]}))
    # The test expects no alert, so promtool prints those that fire.
    result = env.run_command(PROMTOOL, "test", "rules", path, exit_code=None)
    alert_names = set(re.findall(r'alertname="(\w+)"', result.stdout + result.stderr))
    assert (result.returncode != 0) == bool(alert_names), result.stdout + result.stderr
    return alert_names


def test_healthy_store_prints_nagios_status_line(env):
    env.enqueue_objects("a", "b")
    output = env.run_ctq("status", "--nagios").stdout
    assert re.fullmatch(rf"CTQ OK - 2 entries pending in 1 queue \|{PERFORMANCE_DATA}\n", output)
    assert " pending=2;" in output
    assert "s;129600;;0" in output


def test_nagios_output_keeps_user_text_out_of_performance_data(env):
    for queue in ("a|x=1", "b|" + "é" * 90):
        env.enqueue_objects("a", queue=queue)
    env.run_worker("--all", "--attempts", 1, "--", "false", exit_code=1)
    output = env.run_ctq("status", "--nagios", exit_code=1).stdout
    status_line, detail_line = output.splitlines()
    assert re.fullmatch(rf"CTQ WARNING - a\\x7cx=1: 1 entry failed.* \(and 1 more\) \|{PERFORMANCE_DATA}", status_line)
    assert " failed=2;0;" in status_line
    assert output.count("|") == 1
    assert detail_line.endswith("é...")


@pytest.mark.parametrize(
    "arguments", [["absent"], ["-c", "absent.toml"], ["--max-age", "soon"], ["--json"], ["--bad"], ["--database", None]]
)
def test_failed_nagios_check_prints_unknown(file_env, arguments):
    file_env.enqueue_objects("a")
    arguments = [argument or f"host={file_env.home}/absent" for argument in arguments]
    assert re.fullmatch(r"CTQ UNKNOWN - .+\n", file_env.run_ctq("status", *arguments, "--nagios", exit_code=3).stdout)


@pytest.mark.parametrize(
    "config_text",
    [
        '[tasks.t]\ntimout = "5s"',
        "[tasks.t]\ntimeout = 5s",
        '[tasks.t]\ncommand = ["./absent"]',
        '[queues.q]\ncapacity = "x"',
        "[queues.q]\nwindow = 22:00-06:00",
    ],
)
def test_configuration_that_stops_worker_is_a_finding(env, config_text):
    env.enqueue_objects("a")
    env.write_config(config_text)
    env.run_worker("q", exit_code=78)
    assert re.match(r"the configuration .*ctq.toml:2: ", env.run_ctq("status", "--check", exit_code=1).stdout)
    assert get_metrics(env)["ctq_config_errors"] == 1


def test_store_issue_appears_in_every_format(file_env):
    file_env.enqueue_objects("a")
    file_env.write_config('[tasks.t]\ntimout = "5s"')
    assert file_env.run_ctq("status").stdout.startswith("! the configuration stops the worker")
    assert "timout" in file_env.get_status()["troubles"][0]["what"]
    assert file_env.run_ctq("status", "--nagios", exit_code=1).stdout.startswith("CTQ WARNING - the configuration")
    assert evaluate_alerts(file_env, get_metrics(file_env)) == {"CtqInvalidConfiguration"}


def test_missing_directory_is_a_finding(file_env):
    assert "CTQ WARNING - there is no queue directory" in file_env.run_ctq("status", "--nagios", exit_code=1).stdout
    assert "no queue directory" in file_env.run_ctq("status", "--check", "--json", exit_code=1).stderr
    assert evaluate_alerts(file_env, get_metrics(file_env)) == {"CtqMissingDirectory"}


@needs_namespaces
@pytest.mark.parametrize(
    "mount_point, mount_options, fill_command",
    [
        ("queues", "size=8m", "cat /dev/zero > queues/fill"),
        ("queues/q", "size=8m", "cat /dev/zero > queues/q/fill"),
        ("queues", "size=8m,nr_inodes=100", "cd queues; seq 100 | xargs touch"),
    ],
)
def test_full_disk_is_a_finding(file_env, mount_point, mount_options, fill_command):
    file_env.write_script(
        f"""set -e
        mkdir -p {mount_point}
        mount -t tmpfs -o {mount_options} tmpfs {mount_point}
        ctq enqueue q t a
        ctq status --check
        ({fill_command}) || true
        ctq status --prometheus > metrics
        ctq status --check || echo "exit $?"
        """
    )
    output = file_env.run_command("unshare", "--mount", "./task").stdout
    assert re.fullmatch(rf"the disk of \S+/{mount_point} is full, .*\nexit 1\n", output)
    assert evaluate_alerts(file_env, parse_metrics((file_env.home / "metrics").read_text())) == {"CtqFullDisk"}


def test_corrupt_history_log_is_a_finding(env, request):
    env.enqueue_objects("a", "b")
    env.run_worker("q", "--", "true")
    assert get_metrics(env)['ctq_corrupt_history_segments{queue="q"}'] == 0
    if env.database_url:
        request.getfixturevalue("postgres").run_sql(
            "update ctq.logs set records = set_byte(records, length(records) / 2, 1)"
        )
    else:
        (log_path,) = env.queue_directory.glob("q/.ctq/log/*.log")
        log_path.write_bytes(log_path.read_bytes().replace(b"success", b"sUccess"))
    assert re.fullmatch(r"q: segment 2 of its history .*\n", env.run_ctq("status", "--check", exit_code=1).stdout)
    assert evaluate_alerts(env, get_metrics(env)) == {"CtqCorruptHistory"}


def test_corrupt_events_of_sealed_segment_are_a_finding(file_env):
    for _ in range(2):
        file_env.enqueue_objects(*(f"{number:01000}" for number in range(2500)))
        file_env.run_ctq("dequeue", "q", "--", "wc")
    file_env.run_ctq("status", "--check")
    segment_path = min(file_env.queue_directory.glob("q/.ctq/log/*.zst"))
    content = bytearray(segment_path.read_bytes())
    content[-20] ^= 0xFF
    segment_path.write_bytes(content)
    assert "segment 2 of its history" in file_env.run_ctq("status", "--check", exit_code=1).stdout


def test_unreadable_queue_leaves_metrics_of_others(file_env):
    for queue in ("broken", "q"):
        file_env.enqueue_objects("a", queue=queue)
    file_env.write_file("queues/broken/.ctq/format", "ctq format 99\n")
    for queues in ([], ["broken", "q"]):
        metrics = get_metrics(file_env, *queues)
        assert metrics['ctq_pending_entries{queue="q"}'] == 1
        assert metrics['ctq_queue_unreadable{queue="q"}'] == 0
        assert metrics['ctq_queue_unreadable{queue="broken"}'] == 1
    assert evaluate_alerts(file_env, metrics) == {"CtqUnreadableQueue"}
    assert "broken" in file_env.run_ctq("status", "--check", exit_code=3).stderr
    assert file_env.run_ctq("status", "--nagios", exit_code=3).stdout.startswith("CTQ UNKNOWN - broken: ")


def test_stale_or_absent_metrics_fire_an_alert(file_env):
    file_env.enqueue_objects("a")
    start_time = int(time.time())
    metrics = get_metrics(file_env)
    assert start_time <= metrics["ctq_status_timestamp_seconds"] <= time.time()
    assert evaluate_alerts(file_env, metrics) == set()
    assert evaluate_alerts(file_env, metrics, minutes=31) == {"CtqStaleMetrics"}
    assert evaluate_alerts(file_env, {}, minutes=31) == {"CtqAbsentMetrics"}
