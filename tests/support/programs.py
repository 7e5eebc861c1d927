"""Runs the built programs in a temporary directory."""

import inspect
import json
import os
import pwd
import signal
import subprocess
import time
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]
BUILD_DIRECTORY = Path(os.environ.get("CTQ_BUILD", SOURCE_DIRECTORY / "build")).resolve()
TOOLS_DIRECTORY = SOURCE_DIRECTORY / "build" / "tools"
ACCOUNT = pwd.getpwuid(os.getuid()).pw_name
IS_SANITIZED = "CTQ_SANITIZE:STRING=address" in (BUILD_DIRECTORY / "CMakeCache.txt").read_text()


def wait_until(condition, timeout=20):
    """Polls until `condition` returns a true value, and returns it. On timeout, reports the condition's source."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed = time.monotonic() - start_time
        assert elapsed < timeout, f"timed out after {timeout} s waiting for:\n{inspect.getsource(condition)}"
        # Back off, because many conditions start a process that competes for CPU with the awaited work.
        time.sleep(min(0.005 + elapsed / 5, 0.2))
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parse_objects(text):
    return [line.split("|")[3] for line in text.splitlines()]


def snapshot_tree(directory):
    """Maps each path below `directory` to its content and modification time."""
    return {
        path: (path.read_bytes() if path.is_file() else None, path.lstat().st_mtime_ns) for path in directory.rglob("*")
    }


class TestEnvironment:
    """A home directory with a queue directory or a database, and the processes that a test started."""

    def __init__(self, home, database_url=None):
        self.home = home
        self.queue_directory = home / "queues"
        self.database_url = database_url
        self.variables = {
            "PATH": f"{BUILD_DIRECTORY}/bin:/usr/bin:/bin",
            "HOME": str(home),
            "USER": "tester",
            "CTQ_DIR": str(self.queue_directory),
        }
        self.variables["CTQ_TIMINGS"] = "lease=6s,grace=1s,patience=1s"
        if database_url:
            self.variables["CTQ_DATABASE"] = database_url
        self.processes = []
        self.server_settings = ""

    def make_process_options(self, options):
        return {"env": self.variables, "cwd": self.home, "encoding": "utf-8", "errors": "surrogateescape", **options}

    def run_command(self, *arguments, exit_code=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run([str(argument) for argument in arguments], **self.make_process_options(options))
        assert (
            exit_code is None or result.returncode == exit_code
        ), f"{arguments} exited with {result.returncode}, expected {exit_code}: {result.stderr}"
        return result

    def run_ctq(self, *arguments, **options):
        return self.run_command("ctq", *arguments, **options)

    def run_worker(self, *arguments, **options):
        return self.run_command("ctq-worker", *arguments, **options)

    def start_process(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        self.processes.append(
            subprocess.Popen([str(argument) for argument in arguments], **self.make_process_options(options))
        )
        return self.processes[-1]

    def close(self):
        """Kills the started processes. Tasks in `wait_for_file` exit when the home directory is deleted."""
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def enqueue_objects(self, *objects, task="t", queue="q"):
        self.run_ctq("enqueue", queue, task, "--objects", "-", input="".join(f"{name}\n" for name in objects))

    def get_pending(self, queue="q"):
        return parse_objects(self.run_ctq("peek", queue, "--keep-duplicates").stdout)

    def get_records(self, *arguments):
        return [json.loads(line) for line in self.run_ctq(*arguments, "--json").stdout.split("\n")[:-1]]

    def get_status(self, queue="q"):
        return self.get_records("status", queue)[0]

    def write_file(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_queue_files(self, **contents_by_name):
        """Writes files into queue q, with a modification time of one hour ago."""
        for name, content in contents_by_name.items():
            os.utime(self.write_file(f"queues/q/{name}", content), (time.time() - 3600,) * 2)

    def write_config(self, text):
        return self.write_file(".config/ctq/ctq.toml", text)

    def write_script(self, script_body, name="task"):
        """Writes an executable shell script, and returns its path.

        In `script_body`, `trace TEXT` appends a line for `read_trace`, and `wait_for_file NAME` blocks until
        `create_flag_file(NAME)`.
        """
        path = self.write_file(
            name,
            f"""#!/bin/sh
cd '{self.home}'
trace() {{ printf '%s\\n' "$*" >> trace; }}
wait_for_file() {{ while [ ! -e "$1" ] && [ -d '{self.home}' ]; do sleep 0.02; done; }}
{script_body}
""",
        )
        path.chmod(0o755)
        return path

    def configure_task(self, script_body, settings=""):
        """Defines task t as a persistent script."""
        command = f'command = ["{self.write_script(script_body)}"]'
        self.write_config(f"[tasks.t]\n{command}\npersistent = true\n{settings}\n{self.server_settings}")

    def read_trace(self):
        path = self.home / "trace"
        return path.read_text(errors="surrogateescape").split("\n")[:-1] if path.exists() else []

    def create_flag_file(self, name):
        (self.home / name).touch()
