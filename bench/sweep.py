"""Every form of every command, at three sizes and on other input shapes, compared with a lower bound."""

import os
from dataclasses import replace
from pathlib import Path

from inputs import SHAPES, make_fill_command, generate_input
from services import DROP_SCHEMA, start_database, start_ssh_server
from targets import FLOCK_APPEND
from timing import Benchmark, Measurement, BenchmarkCase, print_header, print_row

RUN_COUNTS_BY_SIZE = {10: 15, 10_000: 7, 5_000_000: 1}
BATCH_OPTIONS = "q -j2 --batch 1000"
RELEASE_STUCK = "ctq release --stuck --older-than 0"


def make_cases(bench: Benchmark, size: int) -> dict[str, tuple[BenchmarkCase, BenchmarkCase]]:
    """Pairs each case with a lower bound: `true` for O(1), `wc -l` for reads, `cat` and `sync` for writes."""
    input_file = generate_input(bench, size)
    bench.run_shell(
        f"""cut -d'|' -f4 {input_file} > objects; tr '\\n' '\\0' < objects > zeros
        sed 's/^/{"0" * 64}  /' objects > SUMS
        (echo id,title; sed 's/$/,"A title, in quotes"/' objects) > export.csv
        printf '[queues.q]\\npriority = 1\\n[tasks.other]\\ncommand = ["true"]' > plain.toml
        printf '[queues.q]\\ncapacity = {size + 100}' > capacity.toml"""
    )
    empty_setup, full_setup = make_fill_command(os.devnull), make_fill_command(input_file)
    failed_setup = f"{full_setup}; ctq-worker -c plain.toml q 2>/dev/null || true"
    noop_floor, read_floor = BenchmarkCase("true"), BenchmarkCase(f"wc -l {input_file}")
    write_floor = BenchmarkCase(f"sh -c 'cat {input_file} > plain; sync -d plain'", "rm -f plain")
    history_floor = BenchmarkCase("sh -c 'zstdcat -f queues/q/.ctq/log/* | wc -l'")
    enqueue_command = "ctq enqueue q t 10673/4"
    parallel_writers = "bash -c 'for w in {1..8}; do for n in {1..50}; do \"$@\"; done & done; wait' -"
    return {
        "enqueue, an argument": (BenchmarkCase(enqueue_command, full_setup), BenchmarkCase("true", ":")),
        "enqueue, with a configuration": (
            BenchmarkCase(f"{enqueue_command} -c plain.toml", full_setup),
            BenchmarkCase("true", ":"),
        ),
        "enqueue, with a capacity": (BenchmarkCase(f"{enqueue_command} -c capacity.toml", full_setup), read_floor),
        "enqueue, 8 writers × 50 (baseline: `flock`)": (
            BenchmarkCase(f"{parallel_writers} {enqueue_command}", full_setup),
            BenchmarkCase(f"{parallel_writers} {FLOCK_APPEND}"),
        ),
        "enqueue `--entries -`": (
            BenchmarkCase("ctq enqueue q --entries -", empty_setup, input=input_file),
            write_floor,
        ),
        "enqueue `--objects`": (BenchmarkCase("ctq enqueue q transmitaip --objects objects", empty_setup), write_floor),
        "enqueue `-0`": (BenchmarkCase("ctq enqueue q transmitaip --objects zeros -0", empty_setup), write_floor),
        "enqueue `--column`": (
            BenchmarkCase("ctq enqueue q transmitaip --objects export.csv --column id", empty_setup),
            write_floor,
        ),
        "enqueue `--manifest`": (BenchmarkCase("ctq enqueue q fixity --manifest SUMS", empty_setup), write_floor),
        "enqueue `--stream`": (
            BenchmarkCase(f"ctq enqueue q --entries {input_file} --stream", empty_setup),
            write_floor,
        ),
        "enqueue `--dry-run`": (BenchmarkCase(f"ctq enqueue q --entries {input_file} --dry-run"), read_floor),
        "dequeue": (BenchmarkCase("ctq dequeue q", full_setup), read_floor),
        "dequeue `--json`": (BenchmarkCase("ctq dequeue q --json", full_setup), read_floor),
        "dequeue `-- cat`": (BenchmarkCase("ctq dequeue q -- cat", full_setup), read_floor),
        "release, keeping": (
            BenchmarkCase("ctq release q 1", f"{full_setup}; ctq dequeue q --ticket 1 >/dev/null"),
            read_floor,
        ),
        "release, whole": (
            BenchmarkCase("ctq release q 1 --remove", f"{full_setup}; ctq dequeue q --ticket 1 >/dev/null"),
            read_floor,
        ),
        "release, partial": (
            BenchmarkCase("ctq release q 1 --remove", f"{full_setup}; ctq dequeue q --ticket 1 --limit 2 >/dev/null"),
            write_floor,
        ),
        "peek": (BenchmarkCase("ctq peek q", full_setup), read_floor),
        "peek `--limit 5`": (BenchmarkCase("ctq peek q --limit 5"), noop_floor),
        "status": (BenchmarkCase("ctq status q"), read_floor),
        "status `--json`": (BenchmarkCase("ctq status q --json"), read_floor),
        "list": (BenchmarkCase("ctq list"), noop_floor),
        "barrier `run`": (BenchmarkCase("ctq barrier run other -- true"), noop_floor),
        "barrier `enter`": (
            BenchmarkCase("ctq barrier enter k", "ctq barrier exit k 2>/dev/null || true"),
            BenchmarkCase("true", ":"),
        ),
        "cancel": (BenchmarkCase("ctq cancel q --object 10673/1", full_setup), write_floor),
        "retry": (BenchmarkCase("ctq retry q", failed_setup), write_floor),
        "failed": (BenchmarkCase("ctq failed q", failed_setup), BenchmarkCase("wc -l queues/q/.ctq/failed")),
        "failed `--json`": (BenchmarkCase("ctq failed q --json"), BenchmarkCase("wc -l queues/q/.ctq/failed")),
        "log": (BenchmarkCase("ctq log q"), history_floor),
        "log `--json`": (BenchmarkCase("ctq log q --json"), history_floor),
        "log `--csv`": (BenchmarkCase("ctq log q --csv"), history_floor),
        "log `--premis`": (BenchmarkCase("ctq log q --premis"), history_floor),
        "verify": (BenchmarkCase("ctq verify q"), history_floor),
        "report `--incidents`": (BenchmarkCase("ctq report q --incidents"), history_floor),
        "export": (BenchmarkCase("ctq export q", output="backup"), history_floor),
        "import": (BenchmarkCase("ctq import backup", "rm -rf queues/q"), history_floor),
        "show": (BenchmarkCase("ctq show 10673/1"), BenchmarkCase("grep -cF 10673/1 queues/q/.ctq/failed")),
        "report": (BenchmarkCase("ctq report q"), BenchmarkCase("wc -l queues/q/.ctq/failed")),
        "report `--html`": (BenchmarkCase("ctq report q --html"), BenchmarkCase("wc -l queues/q/.ctq/failed")),
        "report `--objects`": (
            BenchmarkCase("ctq report q --task transmitaip --objects objects --within 1d"),
            read_floor,
        ),
        "report `--objects --prometheus`": (
            BenchmarkCase("ctq report q --task transmitaip --objects objects --within 1d --prometheus"),
            read_floor,
        ),
        "enqueue `--unless-done-within`": (
            BenchmarkCase("ctq enqueue q transmitaip --objects objects --unless-done-within 1d", ":"),
            write_floor,
        ),
        "enqueue `--delay`": (
            BenchmarkCase(f"ctq enqueue q --entries {input_file} --delay 1h", empty_setup),
            write_floor,
        ),
        "retry `--cancelled`": (
            BenchmarkCase("ctq retry q --cancelled", f"{full_setup}; ctq cancel q --match '*7' 2>/dev/null"),
            write_floor,
        ),
        "peek `--waiting`": (BenchmarkCase("ctq peek q --waiting", full_setup), read_floor),
        "wait": (BenchmarkCase("ctq wait q --object absent"), read_floor),
        "kill": (BenchmarkCase("ctq kill q --all"), read_floor),
        "tail": (BenchmarkCase("ctq tail q"), noop_floor),
        "check": (BenchmarkCase("ctq check -c plain.toml", exit_code=1), read_floor),
        "delete": (
            BenchmarkCase("ctq delete q --force", full_setup),
            BenchmarkCase("rm plain", f"cp {input_file} plain"),
        ),
        "worker, batched": (BenchmarkCase(f"ctq-worker {BATCH_OPTIONS} -- /bin/true", full_setup), read_floor),
        "worker, batched, over ssh": (BenchmarkCase(f"ctq-worker -c ssh.toml {BATCH_OPTIONS}", full_setup), read_floor),
        "enqueue, to PostgreSQL": (
            BenchmarkCase(f"ctq -c pg.toml enqueue q --entries {input_file}", DROP_SCHEMA + "; ctq -c pg.toml list"),
            write_floor,
        ),
        "peek, on PostgreSQL": (BenchmarkCase("ctq -c pg.toml peek q"), read_floor),
        "worker, batched, on PostgreSQL": (
            BenchmarkCase(
                f"ctq-worker -c pg.toml {BATCH_OPTIONS} -- /bin/true",
                ""
                if RUN_COUNTS_BY_SIZE[size] == 1
                else f"{DROP_SCHEMA}; ctq -c pg.toml enqueue q --entries {input_file}",
            ),
            read_floor,
        ),
    }


def measure_commands(bench: Benchmark) -> None:
    cells: dict[str, list[str]] = {}
    with start_ssh_server(bench), start_database(bench):
        for size, run_count in RUN_COUNTS_BY_SIZE.items():
            for name, case_pair in make_cases(bench, size).items():
                ctq_result, floor_result = bench.run_interleaved(run_count, *case_pair)
                cells.setdefault(name, []).append(f"{ctq_result} ({floor_result})")
    print_header("Command (lower bound)", *(f"{size:,} lines" for size in RUN_COUNTS_BY_SIZE))
    for name, times in cells.items():
        print_row(name, *times)


def measure_shapes(bench: Benchmark) -> None:
    def prepare_input(shape: str, size: int) -> tuple[str, str]:
        input_file = generate_input(bench, size, shape if shape in SHAPES else "usual")
        if shape == "four files to merge":
            return input_file, f"{make_fill_command(os.devnull)}; split -n r/4 -d -a1 {input_file} queues/q/queue"
        if shape == "100,000 waiting for a retry":
            return input_file, (
                f"{make_fill_command(os.devnull)}; seq {min(size, 100_000)} | ctq enqueue q later --objects -; "
                f"ctq-worker {BATCH_OPTIONS} --backoff 1h -- sh -c 'exit 75'; ctq enqueue q --entries {input_file}"
            )
        return input_file, make_fill_command(input_file)

    def measure_per_byte(shape: str, size: int) -> list[tuple[Measurement, float]]:
        input_file, full_setup = prepare_input(shape, size)
        enqueue_step = BenchmarkCase(
            f"ctq enqueue q --entries {input_file}",
            make_fill_command(os.devnull),
            exit_code=65 if "bad" in shape and size > 10 else 0,
        )
        measurements = bench.run_interleaved(
            max(RUN_COUNTS_BY_SIZE[size], 5),
            enqueue_step,
            BenchmarkCase("ctq dequeue q --ticket 1", full_setup),
            BenchmarkCase("ctq status"),
            BenchmarkCase(f"ctq-worker {BATCH_OPTIONS} -- /bin/true", RELEASE_STUCK),
        )
        queue_bytes = int(bench.run_shell(f"{full_setup}; cat queues/q/queue* | wc -c"))
        if shape != "usual" and shape in SHAPES:
            Path(input_file).unlink()
        # For a 10-line input, start-up dominates, so the time is not divided by `queue_bytes`.
        return [(measurement, measurement.seconds / (queue_bytes if size > 10 else 1)) for measurement in measurements]

    # As fences, the removeaip entries would prevent the worker from forming batches.
    bench.run_shell("printf '[tasks.removeaip]\\naffects_others = false\\n' > shapes.toml")
    bench.env["CTQ_CONFIG"] = "shapes.toml"
    baselines = {size: measure_per_byte("usual", size) for size in RUN_COUNTS_BY_SIZE}
    max_size = max(RUN_COUNTS_BY_SIZE)
    print_header(
        f"Shape, {max_size:,} lines", "enqueue", "dequeue", "status", "worker", "Worst cost per byte at any size"
    )
    for shape in [*SHAPES, "four files to merge", "100,000 waiting for a retry"]:
        results = (
            baselines if shape == "usual" else {size: measure_per_byte(shape, size) for size in RUN_COUNTS_BY_SIZE}
        )
        max_ratio = max(
            ctq_result[1] / baseline[1]
            for size in RUN_COUNTS_BY_SIZE
            for ctq_result, baseline in zip(results[size], baselines[size])
        )
        print_row(
            shape,
            *(measurement for measurement, _ in results[max_size]),
            f"{max_ratio:.1f}× the usual, {bench.check_target(shape, max_ratio <= 3)}",
        )


def measure_scaling(bench: Benchmark) -> None:
    def measure_long_queue(count: int) -> list[Measurement]:
        input_file = generate_input(bench, count)
        return bench.run_interleaved(
            1,
            BenchmarkCase(f"ctq enqueue q --entries {input_file}", make_fill_command(os.devnull)),
            BenchmarkCase("ctq dequeue q --ticket 1", ":"),
            BenchmarkCase("ctq release q 1 --remove"),
            BenchmarkCase(f"ctq-worker {BATCH_OPTIONS} -- /bin/true", make_fill_command(input_file)),
        )

    def measure_many_queues(count: int) -> list[Measurement]:
        enqueue_step = "ctq enqueue q$n t a$n b$n 2>/dev/null"
        status_case = BenchmarkCase("ctq status", f"rm -rf queues; for n in $(seq {count}); do {enqueue_step}; done")
        return bench.run_interleaved(
            3, status_case, replace(status_case, command="ctq-worker --all -j2 -- /bin/true", setup="")
        )

    print_header("Work", "A tenth", "All", "Growth")
    names = [f"{name}, 50M lines" for name in ("enqueue", "dequeue", "release", "worker")]
    names += [f"{name}, 1,000 queues" for name in ("status", "worker")]
    small_results, large_results = measure_long_queue(5_000_000) + measure_many_queues(100), measure_long_queue(
        50_000_000
    ) + measure_many_queues(1000)
    for name, small_result, large_result in zip(names, small_results, large_results):
        growth_factor = large_result.seconds / small_result.seconds
        print_row(
            name, small_result, large_result, f"{growth_factor:.1f}×, {bench.check_target(name, growth_factor < 20)}"
        )
    bench.run_shell("rm -rf queues usual-50000000")
