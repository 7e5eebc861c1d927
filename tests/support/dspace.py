#!/usr/bin/python3
"""A mock DSpace: its queue protocol, including its bugs, and the output of `dspace curate -q`.

    dspace.py curate -q NAME -e EPERSON -v       the launcher
    dspace.py write DIRECTORY PREFIX COUNT LOG   enqueues entries one at a time, and logs each after its write
    dspace.py read DIRECTORY LOG                 dequeues in a loop, and logs the delivered objects

An object's condition selects its task's result. By default it is the handle's prefix, such as `fail` or `crash`. The
optional file ~/repository.json has the `children` of each container, the `handles` of UUIDs, and other `conditions`.
The launcher logs each run of a task to ~/runs, and to ~/committed once it has committed the run.
"""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path


def try_acquire_lock(directory, number):
    try:
        os.close(os.open(directory / f"lock{number}", os.O_CREAT | os.O_EXCL, 0o666))
        return True
    except FileExistsError:
        return False


def enqueue_line(directory, line):
    directory.mkdir(parents=True, exist_ok=True)
    number = next(n for n in itertools.count() if try_acquire_lock(directory, n))
    with open(directory / f"queue{number}", "a") as file:
        file.write(line + "\n")
    (directory / f"lock{number}").unlink(missing_ok=True)


def dequeue_entries(directory):
    """Returns the entries as tuples of fields, and the number of locks acquired. A malformed line raises."""
    entries = []
    for number in itertools.count():
        if not ((directory / f"queue{number}").exists() and try_acquire_lock(directory, number)):
            return entries, number
        for line in filter(None, map(str.strip, (directory / f"queue{number}").read_text().splitlines())):
            user, ticket, tasks, name = line.split("|")[:4]
            entries.append((user, ticket, tasks, name))


def release_locks(directory, lock_count):
    for number in range(lock_count):
        (directory / f"queue{number}").unlink(missing_ok=True)
        (directory / f"lock{number}").unlink(missing_ok=True)


def drain_queue(directory):
    entries, lock_count = dequeue_entries(directory)
    release_locks(directory, lock_count)
    return [entry[3] for entry in entries]


def append_lines(file_name, *lines):
    with open(Path.home() / file_name, "a") as file:
        file.writelines(f"{line}\n" for line in lines)


def log_info(message):
    print(message, flush=True)
    if os.environ.get("DSPACE_LOGS_TO_CONSOLE"):
        print(f"2026-01-07 21:19:30,977 INFO  unknown unknown org.dspace.scripts.Handler @ {message}", flush=True)


def exit_with_exception(exception):
    print(exception, *["\tat org.dspace.curate.Curator.curate(Curator.java)"] * 80, sep="\n", file=sys.stderr)
    sys.exit(1)


class Curator:
    """Runs tasks on objects, with DSpace's iteration, status lines and commits."""

    DISTRIBUTIVE_TASKS = {"transmitsingleaip", "removeaip"}
    SUSPENDABLE_TASKS = {"requiredmetadata"}
    # The other tasks skip a container.
    CONTAINER_TASKS = {"transmitaip", "transmitsingleaip", "removeaip", "editall"}

    def __init__(self, has_reporter):
        path = Path.home() / "repository.json"
        repository = json.loads(path.read_text()) if path.exists() else {}
        self.children = repository.get("children", {})
        self.handles = repository.get("handles", {})
        self.conditions = repository.get("conditions", {})
        self.version = int(os.environ.get("DSPACE_VERSION", 9))
        self.has_reporter = has_reporter
        self.uncommitted_runs = []
        self.task = self.status = self.result = None

    def commit(self):
        append_lines("committed", *self.uncommitted_runs)
        self.uncommitted_runs = []

    def curate(self, task, name):
        self.task, self.status, self.result = task, -2, None
        handle = self.handles.get(name, name)
        if task == "broken":
            exit_with_exception("org.dspace.core.PluginInstantiationException: Cannot load plugin class")
        elif task == "absent" or (task == "noop" and os.environ.get("DSPACE_LACKS_NOOP")):
            if self.version >= 7:
                print(f"Task: '{task}' does not resolve")
        elif task in self.DISTRIBUTIVE_TASKS:
            self.run_task(handle)
        elif self.get_condition(handle) != "silent":
            self.iterate(handle)

    def get_condition(self, handle):
        return self.conditions.get(handle, handle.split("/")[0])

    def iterate(self, handle):
        """Returns false if the task has suspended the iteration."""
        if not self.run_task(handle):
            return False
        children = self.children.get(handle, [])
        if self.version >= 10 and children and children[0] not in self.children:
            self.commit()
        for child in children:
            if not self.iterate(child):
                return False
            if self.version >= 10:
                self.commit()
        return True

    def run_task(self, handle):
        append_lines("runs", f"{self.task} {handle}")
        if self.task != "noop":
            self.perform_task(handle)
        elif handle not in self.children:
            # For a container, the previous item's status and result remain.
            self.status, self.result = 0, f"No operation performed on {handle}"
        if self.version >= 7:
            result_text = f". Result: '{self.result}'" if self.result else ""
            log_info(f"Curation task: {self.task} performed on: {handle} with status: {self.status}{result_text}")
        elif self.has_reporter:
            print(f"report for {handle}: {self.result}")
        return not (self.task in self.SUSPENDABLE_TASKS and self.status in (1, -1))

    def perform_task(self, handle):
        condition = "crash" if os.environ.get("DSPACE_OUTAGE") else self.get_condition(handle)
        if condition == "crash" and self.task != "removeaip":
            exception = "java.io.FileNotFoundException: no such bitstream"
            print(f"Error executing curation task '{self.task}'; {exception}", flush=True)
            exit_with_exception(exception)
        while condition == "hang" and Path.home().exists() and not (Path.home() / "go").exists():
            time.sleep(0.02)
        if handle in self.children and self.task not in self.CONTAINER_TASKS:
            self.status = 2
            return
        self.status = {"fail": 1, "skip": 2, "error": -1, "unset": -2, "missing": 1}.get(condition, 0)
        self.result = {"fail": "virus in 'scan'\nscan.tif", "missing": None}.get(condition, "as asked")
        self.uncommitted_runs.append(f"{self.task} {handle}")


def curate_queue(queue, eperson, extra_arguments):
    append_lines("trace", " ".join(["launch", queue, *extra_arguments]))
    if java_options := os.environ.get("JAVA_OPTS"):
        append_lines("java_options", java_options)
    if eperson != "admin@example.org":
        sys.exit(f"EPerson not found: {eperson}")
    curator = Curator(has_reporter=extra_arguments == ["-r", "-"])
    directory = Path(os.environ["CTQ_DIR"]) / queue
    entries, lock_count = ([], 0) if os.environ.get("DSPACE_HAS_DATABASE_QUEUE") else dequeue_entries(directory)
    random.shuffle(entries)
    for count, (_, ticket, tasks, name) in enumerate(entries):
        int(ticket)
        if count == int(os.environ.get("DSPACE_DIES_AFTER", -1)):
            sys.exit("java.lang.OutOfMemoryError")
        log_info(f"Curating id: {name}")
        for task in tasks.split(","):
            curator.curate(task, name)
    release_locks(directory, lock_count)
    if any(curator.get_condition(run.split(" ", 1)[1]) == "nocommit" for run in curator.uncommitted_runs):
        sys.exit("java.sql.SQLException: the commit failed")
    curator.commit()
    log_info("Ending curation. Elapsed time: 1")


def write_dspace_config(env, extra_config="", eperson="admin@example.org"):
    env.write_config(f'[dspace]\ncommand = ["{sys.executable}", "{__file__}"]\neperson = "{eperson}"\n{extra_config}')


def write_repository(env, **repository):
    env.write_file("repository.json", json.dumps(repository))


def read_runs(env, file_name="runs"):
    path = env.home / file_name
    return path.read_text().splitlines() if path.exists() else []


def main():
    match sys.argv[1:]:
        case ["curate", "-q", queue, "-e", eperson, "-v", *extra_arguments]:
            curate_queue(queue, eperson, extra_arguments)
        case ["curate", "-t", task, "-i", _, "-e", _, "-v", *_]:
            print(f"Task: {task} not resolved" if task == "absent" else "Starting curation")
        case ["write", directory, prefix, count, log_path]:
            with open(log_path, "a", buffering=1) as acknowledged_file:
                for number in range(int(count)):
                    enqueue_line(Path(directory), f"dspace|{time.time_ns() // 1000000}|t|{prefix}-{number}.")
                    acknowledged_file.write(f"{prefix}-{number}.\n")
                    time.sleep(0.002)
        case ["read", directory, log_path]:
            with open(log_path, "a", buffering=1) as delivered_file:
                while not Path(log_path + ".stop").exists():
                    entries, lock_count = dequeue_entries(Path(directory))
                    for entry in entries:
                        delivered_file.write(entry[3] + "\n")
                    release_locks(Path(directory), lock_count)
                    time.sleep(0.02)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
