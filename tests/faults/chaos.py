"""Writers, readers, workers and a mock DSpace share one queue while random processes get SIGKILL or SIGSTOP.

Some workers also have a low file descriptor limit, a blocked output pipe, and a changing configuration.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support import dspace
from support.programs import TestEnvironment
from support.servers import create_temp_directory


class ChaosTest:
    def __init__(self, env, kill_count):
        self.env = env
        self.target_kill_count = kill_count
        self.kills = []
        self.stops = []
        self.attempted = set()
        self.acknowledged = set()
        self.has_failed = threading.Event()
        self.mock_dspace = [sys.executable, dspace.__file__]
        env.write_script("printf '%s\\n' \"$@\" >> delivered", "each")
        env.write_script("cut -d'|' -f4 | xargs -r ./each", "all")
        env.write_script('./each "$@" && head -c 30000 /dev/zero', "noisy")
        self.write_config(1)
        env.enqueue_objects()

    def is_running(self):
        return len(self.kills) < self.target_kill_count and not self.has_failed.is_set()

    def write_config(self, batch_size, invalid_line=""):
        text = '[tasks.t]\ncommand = ["./noisy", "{}"]\nattempts = 9999\nbackoff = "0"\n'
        text += f"batch = {batch_size}\n{invalid_line}"
        self.env.write_file("new.toml", text).rename(self.env.home / "stressed.toml")

    def run_with_signals(self, rng, lifetime, *command, exit_codes=(0,), **options):
        """Runs `command`, and may kill or stop it within `lifetime` seconds. Returns (succeeded, stdout)."""
        process = subprocess.Popen(
            [str(argument) for argument in command],
            **self.env.make_process_options({"stderr": subprocess.PIPE, **options}),
        )
        random_value = rng.random()
        time.sleep(rng.uniform(0, lifetime) if random_value < 0.6 else 0)
        if random_value < 0.5:
            process.kill()
        elif random_value < 0.6:
            process.send_signal(signal.SIGSTOP)
            time.sleep(rng.choice([0.002, 0.02, 0.02, 0.3]))
            process.send_signal(signal.SIGCONT)
            self.stops.append(command)
        output, message = process.communicate(timeout=120)
        if process.returncode == -signal.SIGKILL:
            self.kills.append(command)
        else:
            assert process.returncode in exit_codes, f"{command} exited with {process.returncode}: {message}"
        return process.returncode == 0, output

    def run_writer(self, rng, iteration):
        names = [f"w{iteration}-{number}." for number in range(rng.choice([1, 1, 1, 3, 100]))]
        self.attempted.update(names)
        if self.run_with_signals(rng, 0.004, "ctq", "enqueue", "q", "t", *names)[0]:
            self.acknowledged.update(names)

    def run_reader(self, rng, iteration):
        self.run_with_signals(
            rng, 0.02, "ctq", "dequeue", "q", "--limit", rng.choice([5, 500]), "--", "./all", exit_codes=(0, 75)
        )
        time.sleep(rng.uniform(0, 0.05))

    def run_ticket_reader(self, rng, iteration):
        owner = subprocess.Popen(["sleep", "600"])
        try:
            succeeded, lines = self.run_with_signals(
                rng,
                0.008,
                "ctq",
                "dequeue",
                "q",
                "--ticket",
                iteration,
                "--owner",
                owner.pid,
                "--limit",
                200,
                exit_codes=(0, 75),
                stdout=subprocess.PIPE,
            )
            if succeeded:
                self.env.run_command("./all", input=lines)
                self.run_with_signals(rng, 0.008, "ctq", "release", "q", iteration, "--remove")
        finally:
            owner.kill()
            owner.wait()
        time.sleep(rng.uniform(0, 0.05))

    def run_worker(self, rng, iteration):
        self.run_with_signals(
            rng,
            0.05,
            "ctq-worker",
            "q",
            "-j2",
            "--batch",
            rng.choice([1, 50]),
            "--attempts",
            9999,
            "--max-time",
            "100ms",
            "--",
            "./each",
            exit_codes=(0, 75),
        )
        time.sleep(rng.uniform(0, 0.05))

    def run_stressed_worker(self, rng, iteration):
        """Runs a worker with few descriptors, blocked output and config reloads. It must exit on SIGTERM."""
        read_fd, write_fd = os.pipe()
        limit_option = f"--nofile={rng.choice([32, 48, 1024])}"
        worker = self.env.start_process(
            "prlimit",
            limit_option,
            "ctq-worker",
            "q",
            "--watch",
            "-j8",
            "-v",
            "-c",
            "stressed.toml",
            stdout=write_fd,
            stderr=write_fd,
        )
        for _ in range(rng.randint(1, 3)):
            time.sleep(rng.uniform(0.05, 0.5))
            self.write_config(rng.choice([1, 50]), rng.choice(["", "", "timout = 1"]))
        self.write_config(50)
        worker.terminate()
        assert worker.wait(60) in (0, 75, 78, -signal.SIGTERM)
        os.close(write_fd)
        os.close(read_fd)
        time.sleep(rng.uniform(0, 1))

    def run_mock_dspace(self, rng, iteration):
        """Runs and kills a mock DSpace, then removes its locks, which is the only manual recovery step."""
        directory = self.env.queue_directory / "q"
        self.attempted.update(f"d{iteration}-{number}." for number in range(300))
        processes = [
            self.env.start_process(*self.mock_dspace, "write", directory, f"d{iteration}", 300, "acknowledged"),
            self.env.start_process(*self.mock_dspace, "read", directory, "delivered"),
        ]
        time.sleep(rng.uniform(0.2, 1))
        for process in processes:
            assert process.poll() in (None, 0), "the mock DSpace failed on a malformed line or a missing file"
            process.kill()
            process.wait()
        time.sleep(rng.uniform(0, 0.2))
        self.env.run_ctq("release", "q", "--dspace-locks")

    def repeat_role(self, role, seed, iterations):
        rng = random.Random(seed)
        try:
            while self.is_running():
                role(rng, next(iterations))
        except BaseException:
            self.has_failed.set()
            raise

    def verify_results(self):
        self.env.run_ctq("release", "--stuck")
        # All remaining entries must be visible to DSpace's reader.
        delivered = (
            dspace.drain_queue(self.env.queue_directory / "q") + (self.env.home / "delivered").read_text().split()
        )
        acknowledged = self.acknowledged | set((self.env.home / "acknowledged").read_text().split())
        status = self.env.get_status()
        assert not acknowledged - set(delivered), f"lost: {sorted(acknowledged - set(delivered))[:10]}"
        assert not set(delivered) - self.attempted, f"never enqueued: {sorted(set(delivered) - self.attempted)[:10]}"
        assert (status["pending"], status["failed"], status["ticket"]) == (0, 0, None)
        assert len([path for path in self.env.queue_directory.rglob("*") if path.suffix != ".zst"]) < 30
        log_result = self.env.run_ctq("log", "q")
        assert log_result.stdout, log_result.stderr
        assert not log_result.stderr, log_result.stderr
        return (
            f"ok: {len(self.kills)} kills and {len(self.stops)} stops; "
            f"all {len(acknowledged)} acknowledged entries were delivered, "
            f"with {len(delivered) - len(set(delivered))} redeliveries"
        )


def run_chaos_test(env, kill_count, seed):
    chaos_test = ChaosTest(env, kill_count)
    roles = [
        chaos_test.run_writer,
        chaos_test.run_writer,
        chaos_test.run_reader,
        chaos_test.run_ticket_reader,
        chaos_test.run_worker,
        chaos_test.run_worker,
    ]
    roles += [chaos_test.run_stressed_worker, chaos_test.run_mock_dspace]
    iterations = itertools.count(1)
    with ThreadPoolExecutor(len(roles)) as pool:
        for future in [
            pool.submit(chaos_test.repeat_role, role, f"{seed} {number}", iterations)
            for number, role in enumerate(roles)
        ]:
            future.result()
    return chaos_test.verify_results()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    arguments = parser.parse_args()
    main_env = TestEnvironment(create_temp_directory())
    try:
        print(run_chaos_test(main_env, arguments.kills, arguments.seed))
    finally:
        main_env.close()
    shutil.rmtree(main_env.home)
