"""Queries on a history of ten million outcomes, compared with standard tools on the same history as text."""

import json
import random
import uuid

from inputs import make_fill_command, generate_input
from timing import Benchmark, BenchmarkCase

OBJECT_COUNT = 1_000_000
ROUND_COUNT = 10


def measure_queries(bench: Benchmark) -> None:
    rng = random.Random(1)
    # Stream the lines, because the peak memory of this process is included in that of its children.
    with open("inventory", "w") as inventory:
        inventory.writelines(f"{uuid.UUID(int=rng.getrandbits(128), version=4)}\n" for _ in range(OBJECT_COUNT))
    bench.run_shell(
        f"""rm -rf queues; ctq enqueue q fixity --objects /dev/null; ctq enqueue none fixity --objects /dev/null
        for round in $(seq {ROUND_COUNT}); do
            ctq enqueue q fixity --objects inventory; ctq-worker q -j2 --batch 1000 -- /bin/true
        done
        ctq log q > text; sync -f ."""
    )
    bench.print_comparison_header()
    history_bytes = json.loads(bench.run_shell("ctq status q --json"))["history_bytes"]
    bench.check_limit("Stored size of an outcome", history_bytes / (OBJECT_COUNT * ROUND_COUNT), "bytes", 30)

    sample_object = bench.run_shell(f"sed -n {OBJECT_COUNT // 2}p inventory").strip()
    # grep stops at the first match if its output is /dev/null.
    show_result, grep_result = bench.run_interleaved(
        7,
        BenchmarkCase(f"ctq show {sample_object}"),
        BenchmarkCase(f"env LC_ALL=C grep -F {sample_object} text", output="found"),
    )
    bench.compare_results("`show`", show_result, "`grep -F`", grep_result, 10)
    status_result, empty_result = bench.run_interleaved(
        21, BenchmarkCase("ctq status q"), BenchmarkCase("ctq status none")
    )
    bench.compare_results(
        "`status`, with all of it in the last day", status_result, "`status` with no history", empty_result, 1
    )

    coverage_result, rolling_result, sort_result = bench.run_interleaved(
        3,
        BenchmarkCase("ctq report q --task fixity --objects inventory --within 30d"),
        BenchmarkCase("ctq enqueue q fixity --objects inventory --unless-done-within 30d"),
        BenchmarkCase("env LC_ALL=C sort -k2 -S2G text"),
    )
    bench.compare_results("Coverage of 1M objects", coverage_result, "`sort`", sort_result, 1)
    bench.compare_results("`--unless-done-within` on them", rolling_result, "`sort`", sort_result, 1)
    bench.check_limit("The memory of either", max(coverage_result.megabytes, rolling_result.megabytes), "MB", 300)
    verify_result, hash_result = bench.run_interleaved(
        3, BenchmarkCase("ctq verify q"), BenchmarkCase("sh -c 'zstdcat queues/q/.ctq/log/*.zst | sha256sum'")
    )
    bench.compare_results("`verify`", verify_result, "`zstdcat` and `sha256sum`", hash_result, 1)
    bench.run_shell("ctq enqueue short fixity --objects inventory; ctq-worker short -j2 --batch 1000 -- /bin/true")
    nightly_options = "fixity --objects inventory --unless-done-within 1ms --limit 5000 --dry-run"
    long_result, short_result = bench.run_interleaved(
        3, BenchmarkCase(f"ctq enqueue q {nightly_options}"), BenchmarkCase(f"ctq enqueue short {nightly_options}")
    )
    bench.compare_results("A nightly `--unless-done-within`", long_result, "a tenth of the history", short_result, 0.8)
    bench.run_shell("rm -r text inventory queues")


def measure_backup(bench: Benchmark) -> None:
    """The queue has a million pending entries, and a history of three million events."""
    lines_file = generate_input(bench, 1_000_000, "all unique")
    bench.run_shell(
        f"""rm -rf queues
        for round in 1 2 3; do ctq enqueue q --entries {lines_file}; ctq dequeue q -- wc -l; done
        ctq enqueue q --entries {lines_file}"""
    )
    export_result, tar_result, import_result, extract_result = bench.run_interleaved(
        5,
        BenchmarkCase("ctq export", output="backup"),
        BenchmarkCase("sh -c 'tar -c queues | zstd'", output="backup.tar.zst"),
        BenchmarkCase("ctq import backup --dir restored", "rm -rf restored"),
        BenchmarkCase("sh -c 'zstdcat backup.tar.zst | tar -x -C restored && sync -f .'", "rm -rf restored/*"),
    )
    bench.print_comparison_header()
    bench.compare_results("`export`", export_result, "`tar` and `zstd`", tar_result, 0.5)
    bench.compare_results("`import`", import_result, "the same", tar_result, 0.5)
    bench.compare_results("", import_result, "`zstdcat`, `tar -x` and `sync`", extract_result)


def measure_release(bench: Benchmark) -> None:
    """`--remove` takes about 1.7 times as long as a plain release, and recording the events may double that."""
    bench.print_comparison_header()
    for line_count in (10, 10_000, 1_000_000):
        dequeue_setup = f"{make_fill_command(generate_input(bench, line_count))}; ctq dequeue q --ticket 1 > /dev/null"
        remove_result, keep_result = bench.run_interleaved(
            5, BenchmarkCase("ctq release q 1 --remove", dequeue_setup), BenchmarkCase("ctq release q 1", dequeue_setup)
        )
        bench.compare_results(
            f"`release --remove` of {line_count:,}", remove_result, "`release`, keeping", keep_result, 0.3
        )
