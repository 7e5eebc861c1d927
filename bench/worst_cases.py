"""Worst-case workloads, each compared with a baseline workload."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inputs import make_fill_command, generate_input
from services import DROP_SCHEMA, start_database
from timing import Benchmark, Measurement, BenchmarkCase

# The task exits 1 for every tenth entry.
TASK = "sh -c 'echo x >> ran; case $1 in *0) exit 1; esac' sh"


@contextmanager
def run_in_background(bench: Benchmark, script: str, startup_delay: float) -> Iterator[None]:
    with subprocess.Popen(
        ["bash", "-c", script],
        env=bench.env,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            time.sleep(startup_delay)
            yield
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def measure_per_thousand(bench: Benchmark, queue: str, options: str = "-j2") -> Measurement:
    """Returns the time per 1,000 entries, from the number of commands that start in three seconds."""
    bench.run_shell(
        f"rm -f ran; sync -f .; ctq-worker {queue} {options} --max-time 3s --attempts 1 -- {TASK} 2>/dev/null || true"
    )
    return Measurement(3000 / len(Path("ran").read_text().split()))


def measure_common_cases(bench: Benchmark) -> None:
    bench.run_shell(
        """seq 100000 | ctq enqueue usual t --objects -
        seq 100000 | sed 's/.*/u|1|t&|&/' | ctq enqueue names --entries -
        seq 100000 | sed 's/.*/u|1|t&|one/' | ctq enqueue one --entries -
        for queue in holding barred; do seq -f held%g 100000 | ctq enqueue $queue t --objects -; done
        seq 100000 | ctq enqueue barred t --objects -"""
    )
    baseline = measure_per_thousand(bench, "usual")
    bench.compare_results("100,000 task names", measure_per_thousand(bench, "names"), "one name", baseline, 0.5)
    bench.compare_results(
        "100,000 requests for one object",
        measure_per_thousand(bench, "one", "-j1"),
        "as many objects",
        measure_per_thousand(bench, "usual", "-j1"),
        0.5,
    )
    with run_in_background(bench, "ctq-worker holding -j4 --batch 100000 -- sh -c 'sleep 5' sh", 1):
        bench.compare_results(
            "Behind 100,000 barred objects", measure_per_thousand(bench, "barred"), "none barred", baseline, 0.5
        )

    bench.run_shell(
        "printf '[queues.full]\\ncapacity = 1000000' > full.toml; seq -f new%.0f 100000 > more; "
        "seq 1000000 | ctq enqueue full t --objects -"
    )
    baseline = measure_per_thousand(bench, "full")
    with run_in_background(
        bench, "for n in $(seq 20); do ctq -c full.toml enqueue full t --objects more --wait 60s & done; wait", 2
    ):
        bench.compare_results(
            "With 20 writers waiting at a capacity", measure_per_thousand(bench, "full"), "none waiting", baseline, 0.5
        )

    bench.run_shell("seq 1000000 | sed 's/.*/u|&|t|&/; 0~20 s/|[0-9]*|/|wrong|/' > mixed")
    measurements = []
    for _ in range(3):
        bench.run_shell("ctq enqueue cancellable --entries mixed; sync -f .")
        with run_in_background(bench, "ctq-worker cancellable -j2 -- sh -c 'sleep 0.01' sh", 1.5):
            measurements.append(bench.measure_once(BenchmarkCase("ctq cancel cancellable --ticket wrong")).seconds)
        bench.run_shell("ctq delete cancellable --force")
    bench.check_limit("`cancel` of 50,000 in 1M, under a worker", sorted(measurements)[1] * 1000, "ms", 1000)


def measure_file_store(bench: Benchmark) -> None:
    bench.run_shell("rm -rf queues")
    bench.print_comparison_header()
    measure_common_cases(bench)

    def measure_cpu_per_hundred(queue_count: int) -> Measurement:
        bench.run_shell(
            f"rm -rf queues; for n in $(seq {queue_count}); do mkdir -p queues/q$n; "
            "printf 'u|1|t|a%s\\nu|1|t|b%s\\n' $n $n > queues/q$n/queue0; done"
        )
        bench.run_shell("env time -f '%U %S' -o cpu ctq-worker -c one.toml --all -j2")
        return Measurement(sum(map(float, Path("cpu").read_text().split())) * 100 / queue_count)

    Path("one.toml").write_text('[tasks.t]\ncommand = ["true"]\nmax_parallel = 1')
    bench.compare_results(
        "CPU for 100 of 3,000 queues, with `max_parallel = 1`",
        measure_cpu_per_hundred(3000),
        "of 300",
        measure_cpu_per_hundred(300),
        0.5,
    )

    bench.run_shell(
        f"rm -rf queues; {make_fill_command(generate_input(bench, 1_000_000, 'all unique'))}; "
        "ctq-worker -c one.toml q 2>/dev/null || true"
    )
    with run_in_background(bench, "while true; do ctq retry q --object absent; done", 0.1):
        (ctq_result,) = bench.run_interleaved(51, BenchmarkCase("ctq enqueue q t a"))
    (uncontended,) = bench.run_interleaved(51, BenchmarkCase("ctq enqueue q t a"))
    bench.compare_results(
        "`enqueue` during a `retry` that searches 1M failures", ctq_result, "by itself", uncontended, 0.5
    )
    bench.run_shell("rm -rf queues")


def measure_postgres_store(bench: Benchmark) -> None:
    bench.print_comparison_header()
    with start_database(bench) as server:
        bench.env["CTQ_DATABASE"] = server.url
        measure_common_cases(bench)
        drain_case = BenchmarkCase(
            "ctq-worker q -j2 --batch 1000 -- /bin/true", "seq 1000000 | ctq enqueue q t --objects -"
        )
        bench.run_shell(DROP_SCHEMA)
        (baseline,) = bench.run_interleaved(3, drain_case)
        with run_in_background(
            bench, "psql \"$URL\" -c 'begin isolation level repeatable read; select 1; select pg_sleep(600)'", 0.5
        ):
            (ctq_result,) = bench.run_interleaved(3, drain_case)
        bench.compare_results("Draining 1M under an open snapshot", ctq_result, "with none", baseline, 0.8)
        with run_in_background(bench, "while true; do seq 1000000 | ctq enqueue q t --objects -; done", 0.1):
            max_seconds = max(bench.measure_once(BenchmarkCase("ctq enqueue q t a")).seconds for _ in range(100))
        bench.check_limit("The slowest of 100 enqueues beside bulk ones", max_seconds * 1000, "ms", 1000)
        del bench.env["CTQ_DATABASE"]
