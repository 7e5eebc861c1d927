"""Prints Markdown tables, and exits 1 if a target is missed."""

import argparse
import shutil
import sys

import checksums
import history
import latency
import services
import sweep
import targets
import whole_jobs
import worst_cases
from support.servers import create_temp_directory
from timing import Benchmark

PARTS = {
    "whole-jobs": whole_jobs.measure_whole_jobs,
    "checksums": checksums.measure_checksums,
    "enqueue": targets.measure_enqueue,
    "dequeue": targets.measure_dequeue,
    "worker": targets.measure_worker,
    "persistent": targets.measure_persistent,
    "worst-cases": worst_cases.measure_file_store,
    "watch": targets.measure_watch,
    "history": history.measure_queries,
    "backup": history.measure_backup,
    "release": history.measure_release,
    "ssh": services.measure_ssh,
    "postgres": services.measure_postgres,
    "latency": latency.measure_latency,
    "graphile": services.measure_graphile,
    "claims": services.measure_claims,
    "postgres-worst-cases": worst_cases.measure_postgres_store,
    "commands": sweep.measure_commands,
    "shapes": sweep.measure_shapes,
    "scale": sweep.measure_scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; default: all")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown_parts := set(parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown_parts)}")
    bench = Benchmark(create_temp_directory())
    try:
        for part in parts:
            print(f"\n### {part}\n", flush=True)
            PARTS[part](bench)
    finally:
        shutil.rmtree(bench.directory)
    print(f"\nMissed: {'; '.join(bench.missed_targets)}" if bench.missed_targets else "\nEvery target is met.")
    return 1 if bench.missed_targets else 0


if __name__ == "__main__":
    sys.exit(main())
