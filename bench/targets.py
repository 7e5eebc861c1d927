"""The main operations on the file store, each compared with a common alternative to ctq."""

import os
import shlex
import statistics
import subprocess
import time
from pathlib import Path

from inputs import make_fill_command, generate_input
from timing import Benchmark, Measurement, BenchmarkCase

SORT_UNIQUE = "env LC_ALL=C sort -s -u -t'|' -k3 -S2G"
# A virtual machine returns freed memory to its host after a delay, and the next access to it is slow.
SYNC_AND_IDLE = "sync -f .; sleep 3"
FLOCK_APPEND = "flock lock sh -c 'echo \"bench|1700000000000|transmitaip|10673/4\" >> plain; sync -d plain'"


def measure_enqueue(bench: Benchmark) -> None:
    bench.print_comparison_header()
    for line_count in (10, 5_000_000):
        bench.run_shell(f"{make_fill_command(generate_input(bench, line_count))}; sync -f .")
        ctq_result, flock_result, noop_result = bench.run_interleaved(
            1000, BenchmarkCase("ctq enqueue q transmitaip 10673/4"), BenchmarkCase(FLOCK_APPEND), BenchmarkCase("true")
        )
        bench.compare_results(
            f"One entry, onto {line_count:,}", ctq_result, "`flock`, `echo` and `sync`", flock_result, 2.5
        )
    bench.compare_results("", ctq_result, "`true`, the lower bound", noop_result)
    locale = bench.env.pop("LANG")
    ctq_result, flock_result = bench.run_interleaved(
        1000, BenchmarkCase("ctq enqueue q transmitaip 10673/4"), BenchmarkCase(FLOCK_APPEND)
    )
    bench.env["LANG"] = locale
    bench.compare_results("The same with no locale", ctq_result, "`flock`, `echo` and `sync`", flock_result)

    lines_file = generate_input(bench, 1_000_000)
    ctq_result, sqlite_result, cat_result = bench.run_interleaved(
        5,
        BenchmarkCase(f"ctq enqueue q --entries {lines_file}", f"{make_fill_command(os.devnull)}; {SYNC_AND_IDLE}"),
        BenchmarkCase(
            f"sqlite3 db '.import {lines_file} q'",
            f"rm -f db; sqlite3 db 'create table q (user, ticket, task, object)'; {SYNC_AND_IDLE}",
        ),
        BenchmarkCase(f"sh -c 'cat {lines_file} >> plain; sync -d plain'", f"rm plain; {SYNC_AND_IDLE}"),
    )
    bench.compare_results("1M lines, from rest", ctq_result, "`sqlite3 .import`", sqlite_result, 12)
    bench.compare_results("", ctq_result, "`cat` and `sync`, the lower bound", cat_result)
    (nonempty_result,) = bench.run_interleaved(
        5,
        BenchmarkCase(
            f"ctq enqueue q --entries {lines_file}", f"{make_fill_command(generate_input(bench, 10))}; {SYNC_AND_IDLE}"
        ),
    )
    bench.compare_results(
        "The same, onto a queue that is not empty", nonempty_result, "`sqlite3 .import`", sqlite_result, 12
    )
    bench.check_limit(
        "Its memory", bench.measure_memory(BenchmarkCase(f"ctq enqueue q --entries {lines_file}")), "MB", 16
    )


def measure_dequeue(bench: Benchmark) -> None:
    lines_file = generate_input(bench, 5_000_000)
    bench.run_shell(make_fill_command(lines_file))
    release_command = "ctq release --stuck --older-than 0"
    dequeue_case = BenchmarkCase("ctq dequeue q --ticket 1", release_command, output="ours")
    ctq_result, sort_result, floor_result = bench.run_interleaved(
        5,
        dequeue_case,
        BenchmarkCase(f"{SORT_UNIQUE} {lines_file}", release_command, output="theirs"),
        BenchmarkCase(f"wc -l {lines_file}"),
    )
    bench.run_shell("export LC_ALL=C; sort ours | cmp - <(sort theirs); rm ours theirs")
    bench.print_comparison_header()
    bench.compare_results("5M lines, to a file", ctq_result, "`sort -s -u`", sort_result, 12)
    if bench.has_baseline_program("duckdb"):
        table = f"read_csv('{lines_file}', delim = '|', header = false, all_varchar = true)"
        query = f"select distinct on (column2, column3) * from {table}"
        copy_statement = shlex.quote(f"copy ({query}) to 'theirs' (delimiter '|', header false)")
        rerun_result, duckdb_result = bench.run_interleaved(
            5, dequeue_case, BenchmarkCase(f"duckdb -c {copy_statement}", release_command)
        )
        bench.compare_results("The same", rerun_result, "DuckDB's `DISTINCT ON`", duckdb_result, 2)
    bench.compare_results("", ctq_result, "`wc -l`, the lower bound", floor_result)
    bench.check_limit("Its memory", ctq_result.megabytes, "MB", 130)
    ctq_result, status_result = bench.run_interleaved(21, dequeue_case, BenchmarkCase("ctq status", release_command))
    bench.compare_results("`status` on them", status_result, "that dequeue", ctq_result, 1)
    page_case = BenchmarkCase("ctq dequeue q --limit 100 -- cat", make_fill_command(lines_file))
    ctq_result, copy_result = bench.run_interleaved(
        5, page_case, BenchmarkCase(f"sh -c 'cat {lines_file} > plain; sync -d plain'", "rm -f plain")
    )
    bench.compare_results(
        "A page of 100, and its release", ctq_result, "`cat` and `sync` of the file", copy_result, 0.5
    )
    bench.check_limit("Its memory", bench.measure_memory(page_case), "MB", 32)


def measure_worker(bench: Benchmark) -> None:
    bench.print_comparison_header()
    bench.run_shell("seq 3000 > objects")
    refill_command = f"{make_fill_command(os.devnull)}; ctq enqueue q t --objects objects"
    worker_case = BenchmarkCase("ctq-worker q -j2 -- /bin/true", refill_command)
    ctq_result, xargs_result = bench.run_interleaved(
        9, worker_case, BenchmarkCase("xargs -P2 -n1 /bin/true", input="objects")
    )
    bench.compare_results("A process for each of 3,000 entries", ctq_result, "`xargs -P2`", xargs_result, 1)
    ctq_result, parallel_result = bench.run_interleaved(
        5, worker_case, BenchmarkCase("parallel --will-cite -j2 --joblog joblog /bin/true", input="objects")
    )
    bench.compare_results("The same", ctq_result, "`parallel --joblog`", parallel_result, 6)
    if bench.has_baseline_program("rush"):
        ctq_result, rush_result = bench.run_interleaved(
            5, worker_case, BenchmarkCase("rush -j2 -c -C record '/bin/true {}'", "rm -f record", input="objects")
        )
        bench.compare_results("The same", ctq_result, "`rush -c`", rush_result, 2)

    lines_file = generate_input(bench, 1_000_000)
    ctq_result = bench.measure_once(
        BenchmarkCase("ctq-worker q -j2 --batch 1000 -- /bin/true", make_fill_command(lines_file)),
    )
    bench.check_limit("The memory of 1M lines with `--batch 1000`", ctq_result.megabytes, "MB", 200)


def measure_persistent(bench: Benchmark) -> None:
    """Reports times per 1,000 entries. xargs gets fewer entries than ctq, because 100,000 would take minutes."""
    Path("loop.py").write_text("import sys\nfor line in sys.stdin:\n    print(0, flush=True)\n")
    Path("loop.sh").write_text("while read -r object; do echo 0; done\n")
    bench.print_comparison_header()
    for name, loop_command, single_command, entry_count, target in (
        ("shell", "sh loop.sh", "/bin/true", 3000, 12),
        ("Python", "python3 loop.py", "python3 -c pass", 300, 100),
    ):
        ctq_result, xargs_result = bench.run_interleaved(
            5,
            BenchmarkCase(
                f"ctq-worker q -j2 --persistent -- {loop_command}",
                f"{make_fill_command(os.devnull)}; seq 100000 | ctq enqueue q t --objects -",
            ),
            BenchmarkCase(f"xargs -P2 -n1 {single_command}", f"seq {entry_count} > objects", input="objects"),
        )
        bench.compare_results(
            f"1,000 entries in a {name} loop",
            Measurement(ctq_result.seconds / 100),
            f"`xargs -P2 -n1 {single_command}`",
            Measurement(xargs_result.seconds * 1000 / entry_count),
            target,
        )


def measure_watch(bench: Benchmark) -> None:
    def get_cpu_milliseconds() -> float:
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e6

    def measure_latency() -> float:
        """Returns the seconds from starting enqueue until the task has opened a FIFO."""
        time.sleep(0.1)
        start_time = time.perf_counter()
        with subprocess.Popen(["ctq", "enqueue", "q", "t", "fifo"], env=bench.env):
            os.close(os.open("fifo", os.O_WRONLY))
            return time.perf_counter() - start_time

    bench.run_shell(f"{make_fill_command(os.devnull)}; mkfifo fifo; sync -f .")
    with subprocess.Popen(["ctq-worker", "q", "--watch", "--", "cat"], env=bench.env) as process:
        try:
            median_latency = Measurement(statistics.median(measure_latency() for _ in range(100)))
            time.sleep(1)
            initial_cpu_ms = get_cpu_milliseconds()
            time.sleep(5)
            idle_cpu_ms = get_cpu_milliseconds() - initial_cpu_ms
        finally:
            process.terminate()
    bench.print_comparison_header()
    bench.check_limit("From starting `enqueue` until the task runs", median_latency.seconds * 1000, "ms", 5)
    bench.check_limit("CPU time in 5 idle seconds", idle_cpu_ms, "ms", 1)
