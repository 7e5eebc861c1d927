"""A fixity audit with its history, compared with tools that only check. The files are in the page cache."""

import random
from pathlib import Path

from timing import Benchmark, BenchmarkCase


def create_files(bench: Benchmark, sizes: list[int]) -> None:
    rng = random.Random(1)
    content = rng.randbytes(1 << 20)
    bench.run_shell("rm -rf archive")
    for number, size in enumerate(sizes):
        path = Path(f"archive/{number // 500}/{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(b"%d" % number)
            for offset in range(0, size, len(content)):
                file.write(content[: size - offset])
    bench.run_shell("find archive -type f -print0 | xargs -0 sha256sum > SUMS; sync -f .")


def measure_checksums(bench: Benchmark) -> None:
    rng = random.Random(1)
    Path("audit-job").write_text(
        "ctq enqueue q fixity --manifest SUMS && ctq-worker q -j2 --persistent -- ctq-checksum --manifest SUMS"
    )
    bench.print_comparison_header()
    for workload, sizes, target in (
        ("10,000 files of mixed sizes, 1 GB", [int(rng.lognormvariate(10, 1.74)) for _ in range(10_000)], 3),
        ("200,000 files of 100 bytes", [100] * 200_000, 0),
        ("4 files of 250 MB", [250_000_000] * 4, 0),
    ):
        create_files(bench, sizes)
        ctq_result, deep_result, sum_result = bench.run_interleaved(
            3,
            BenchmarkCase("sh audit-job", "rm -rf queues"),
            BenchmarkCase("sha256deep -j2 -r archive"),
            BenchmarkCase("sha256sum -c --quiet SUMS"),
        )
        bench.compare_results(workload, ctq_result, "`sha256deep -j2`", deep_result, target)
        bench.compare_results("", ctq_result, "`sha256sum -c`", sum_result)
    bench.run_shell("rm -r archive")
