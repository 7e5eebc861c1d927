"""Every command on PostgreSQL, through a proxy that adds 5 ms to each round trip."""

import statistics
from contextlib import closing

from services import start_database
from support.proxy import PostgresProxy
from timing import Benchmark, BenchmarkCase, Measurement, print_header, print_row

QUEUE_COUNT = 50
RUN_COUNT = 5
# The setup commands connect directly, so that their messages are not counted.
DIRECT_CTQ = "ctq -c pg.toml"
FILL_QUEUE = f"{DIRECT_CTQ} release --stuck --older-than 0; {DIRECT_CTQ} enqueue q t --objects objects"
FAIL_ENTRIES = f"{FILL_QUEUE}; ctq-worker -c pg.toml q --attempts 1 -- false 2>/dev/null || true"
COVERAGE_OPTIONS = "--objects objects --within 1d"

# A command, its setup, and the limit on its messages if it has one.
CASES = [
    ("ctq enqueue q t a", "", 5),
    ("ctq enqueue q t a --delay 1h", "", 5),
    ("ctq enqueue q t --objects objects --unless-done-within 1d", "", 0),
    ("ctq dequeue q --ticket 1", FILL_QUEUE, 12),
    ("ctq release q 1 --remove", f"{FILL_QUEUE}; {DIRECT_CTQ} dequeue q --ticket 1", 12),
    ("ctq dequeue q -- cat", FILL_QUEUE, 0),
    ("ctq-worker q -j2 --batch 100 -- true", FILL_QUEUE, 0),
    ("ctq status", FILL_QUEUE, 20),
    ("ctq status --nagios", "", 20),
    ("ctq list", "", 0),
    ("ctq peek q", "", 0),
    ("ctq log q", "", 0),
    ("ctq show 1", "", 0),
    ("ctq report", "", 0),
    ("ctq report --incidents", "", 0),
    (f"ctq report q --task t {COVERAGE_OPTIONS}", "", 0),
    ("ctq verify", "", 0),
    ("ctq check", "", 0),
    ("ctq export q", "", 0),
    ("ctq import backup", f"{DIRECT_CTQ} export q > backup; {DIRECT_CTQ} delete q --force", 0),
    ("ctq cancel q --object 1", FILL_QUEUE, 0),
    ("ctq wait q --object 2", f"{DIRECT_CTQ} dequeue q -- cat", 0),
    ("ctq failed q", FAIL_ENTRIES, 0),
    ("ctq retry q", FAIL_ENTRIES, 0),
    ("ctq tail q", "", 0),
    ("ctq kill q --all", "", 0),
    ("ctq pause q", f"{DIRECT_CTQ} resume q", 0),
    ("ctq resume q", f"{DIRECT_CTQ} pause q", 0),
    ("ctq barrier run k -- true", "", 0),
    ("ctq delete q --force", FILL_QUEUE, 0),
]


def measure_latency(bench: Benchmark) -> None:
    print_header("Command", "Messages", "Time", "Target")
    with start_database(bench) as server, closing(PostgresProxy(server, 0.005)) as proxy:
        bench.run_shell(
            f"""seq 100 > objects; printf 'database = "{proxy.url}"\\n[tasks.t]\\ncommand = ["true"]' > slow.toml
            for queue in q $(seq {QUEUE_COUNT - 1}); do {DIRECT_CTQ} enqueue $queue t --objects objects; done"""
        )
        for command, setup, max_messages in CASES:
            program, arguments = command.split(" ", 1)
            case = BenchmarkCase(f"{program} -c slow.toml {arguments}", setup)
            seconds = statistics.median(bench.measure_once(case).seconds for _ in range(RUN_COUNT))
            message_count = round(proxy.take_message_count() / RUN_COUNT)
            is_met = message_count <= max_messages
            verdict = f"{max_messages}, {bench.check_target(command, is_met)}" if max_messages else ""
            print_row(f"`{command}`", message_count, Measurement(seconds), verdict)
