"""Times whole processes in interleaved runs, and reports medians."""

import os
import shlex
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path

from support.programs import BUILD_DIRECTORY


@dataclass
class BenchmarkCase:
    """`command` runs without a shell. `setup` is a shell command that runs before it and is not timed."""

    command: str
    setup: str = ""
    input: str = os.devnull
    output: str = os.devnull
    exit_code: int = 0


@dataclass
class Measurement:
    seconds: float
    megabytes: float = 0

    def __str__(self) -> str:
        return f"{self.seconds * 1000:.3g} ms" if self.seconds < 0.9995 else f"{self.seconds:.3g} s"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: object) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


class Benchmark:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.missed_targets: list[str] = []
        self.env = {
            "PATH": f"{directory}/installed/bin:/usr/bin:/bin:{os.environ['PATH']}",
            "HOME": str(directory),
            "USER": "bench",
            "LANG": "C.UTF-8",
            "CTQ_DIR": f"{directory}/queues",
        }
        os.chdir(directory)
        subprocess.run(
            ["cmake", "--install", BUILD_DIRECTORY, "--prefix", "installed"], check=True, stdout=subprocess.DEVNULL
        )
        # Reload the programs from disk, like the baseline programs. Freshly written pages are slower to map.
        self.run_shell(
            "sync -f .; for file in installed/bin/*; do "
            "dd if=$file iflag=nocache count=0 status=none; cksum $file; done"
        )

    def run_shell(self, script: str) -> str:
        return subprocess.run(
            ["bash", "-ec", script], env=self.env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def measure_once(self, case: BenchmarkCase) -> Measurement:
        if case.setup:
            # Sync the writes of `setup`, so that the command's first fsync does not include them.
            self.run_shell(f"{case.setup}; sync -f .")
        arguments = shlex.split(case.command)
        program = shutil.which(arguments[0], path=self.env["PATH"]) or arguments[0]
        with open(case.input) as source, open(case.output, "w") as output, open("errors", "w") as error_file:
            streams = [
                (os.POSIX_SPAWN_DUP2, file.fileno(), descriptor)
                for descriptor, file in enumerate((source, output, error_file))
            ]
            start_time = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawn(program, arguments, self.env, file_actions=streams), 0)
            seconds = time.perf_counter() - start_time
        if os.waitstatus_to_exitcode(status) != case.exit_code:
            raise RuntimeError(f"{case.command} failed: {Path('errors').read_text()[:2000]}")
        return Measurement(seconds, usage.ru_maxrss * 1024 / 1e6)

    def measure_memory(self, case: BenchmarkCase) -> float:
        """Returns the peak RSS in MB. It uses `time`, because a direct child inherits this process's peak RSS."""
        self.measure_once(replace(case, command=f"time -f %M -o memory {case.command}"))
        return int(Path("memory").read_text()) * 1024 / 1e6

    def has_baseline_program(self, program: str) -> bool:
        is_installed = shutil.which(program, path=self.env["PATH"]) is not None
        if not is_installed:
            print_row(f"Skipped, as `{program}` is not on the PATH")
        return is_installed

    def run_interleaved(self, run_count: int, *cases: BenchmarkCase) -> list[Measurement]:
        rounds = [[self.measure_once(case) for case in cases] for _ in range(run_count)]
        return [
            Measurement(
                statistics.median(measurement.seconds for measurement in measurements),
                max(measurement.megabytes for measurement in measurements),
            )
            for measurements in zip(*rounds)
        ]

    def check_target(self, name: str, is_met: bool) -> str:
        if not is_met:
            self.missed_targets.append(name)
        return "met" if is_met else "MISSED"

    def print_comparison_header(self) -> None:
        print_header("Work", "ctq", "Baseline", "Its time", "Ratio", "Target")

    def compare_results(
        self,
        workload: str,
        ctq_result: Measurement,
        baseline_name: str,
        baseline_result: Measurement,
        target: float = 0,
    ) -> None:
        ratio = baseline_result.seconds / ctq_result.seconds
        verdict = (
            f"{target:g}×, {self.check_target(f'{workload} against {baseline_name}', ratio >= target)}"
            if target
            else ""
        )
        print_row(workload, ctq_result, baseline_name, baseline_result, f"{ratio:.2f}×", verdict)

    def check_limit(self, workload: str, value: float, unit: str, limit: float) -> None:
        print_row(
            workload,
            f"{value:.3g} {unit}",
            "",
            "",
            "",
            f"{limit:g} {unit}, {self.check_target(workload, value <= limit)}",
        )
