"""Runs random operations on the built programs, and compares every answer with the reference model."""

import argparse
import itertools
import shutil
import subprocess

import operations as ops
from reference import Entry, StoreModel, ticks
from support.programs import TestEnvironment, wait_until
from support.servers import PostgresServer, create_temp_directory

# `outcomes/TASK-OBJECT` has the exit code of a run that does not succeed. The first run that finds `block` waits.
TASK_SCRIPT = """
run_task() {
    if [ -e block ]; then mv block blocked; wait_for_file resume; fi
    exit_code=0
    if [ -e "outcomes/$CTQ_TASK-$1" ]; then read -r exit_code < "outcomes/$CTQ_TASK-$1"; fi
}
if [ $# = 0 ]; then
    while read -r object; do run_task "$object"; echo "$exit_code"; done
    exit
fi
for object; do
    run_task "$object"
    # Exit code 75 would apply to the whole batch, whereas an error makes the worker split it.
    if [ "$exit_code" != 0 ]; then exit $(($# == 1 ? exit_code : 2)); fi
done
"""


class Mismatch(Exception):
    """An answer about `subject` differs from the model's."""

    def __init__(self, subject, details):
        super().__init__(f"{subject}: {details}")
        self.subject = subject


def check_equal(subject, actual, expected):
    if actual != expected:
        raise Mismatch(subject, f"\n  actual:   {actual}\n  expected: {expected}")


def format_line(record):
    return "|".join([record["user"], record["ticket"], ",".join(record["tasks"]), record["object"]])


def get_lines(entries):
    return [entry.line for entry in entries]


class Driver:
    def __init__(self, env):
        self.env = env
        self.model = StoreModel()
        # By queue: the records of `ctq log` that have been compared, which correspond to the model's events.
        self.logs = {name: [] for name in ops.QUEUES}
        self.is_ignoring_backoffs = False
        self.script = env.write_script(TASK_SCRIPT)
        self.write_config("plain")
        env.write_file("inventory", "".join(f"{name}\n" for name in ops.OBJECTS))
        env.write_file("heads", "")
        for name in ops.QUEUES:
            env.enqueue_objects(task="copy", queue=name)

    def format_task_effects(self, task):
        return (
            f"destructive = {str(task in ops.DESTRUCTIVE_TASKS).lower()}\n"
            f"affects_others = {str(task in ops.FENCE_TASKS).lower()}\n"
        )

    def write_config(self, runner):
        command = [str(self.script)] if runner == "persistent" else [str(self.script), "{object}"]
        settings = (
            f"command = {command}\n"
            f"fail_codes = [{ops.EXIT_CODES['fail']}]\nskip_codes = [{ops.EXIT_CODES['skip']}]\n"
            f'attempts = {ops.MAX_ATTEMPTS}\nbackoff = "1h"\n'
        ) + {"plain": "", "batched": "batch = 3\n", "persistent": "persistent = true\n"}[runner]
        self.env.write_config(
            "".join(f"[tasks.{task}]\n{settings}{self.format_task_effects(task)}" for task in ops.TASKS)
        )

    def run_ctq(self, *arguments, exit_code=0):
        result = self.env.run_ctq(*arguments, exit_code=None)
        check_equal(f"the exit code of ctq {arguments[0]}", result.returncode, exit_code)
        return result

    def run_operations(self, operations):
        for index, operation in enumerate(operations):
            self.run_operation(operation)
            if index % 10 == 9:
                self.check_chain()
        self.check_chain()
        for task in ("copy", "scan"):
            self.run_operation(ops.Report(ops.QUEUES[0], task))
        for ticket in sorted({event.entry.ticket for event in self.model.queues[ops.QUEUES[0]].events}):
            self.run_operation(ops.Wait(ops.QUEUES[0], ops.Selection(ticket=ticket)))

    def run_operation(self, operation):
        handlers = {
            ops.Enqueue: self.enqueue_entries,
            ops.RunWorker: self.run_worker,
            ops.Dequeue: self.dequeue_entries,
            ops.Cancel: self.cancel_entries,
            ops.Dismiss: self.dismiss_failures,
            ops.Retry: self.retry_entries,
            ops.Undo: self.undo_cancels,
            ops.Wait: self.check_wait,
            ops.Report: self.check_coverage,
        }
        handlers[type(operation)](operation, self.model.queues[operation.queue])
        if not isinstance(operation, (ops.Enqueue, ops.Wait, ops.Report)):
            self.check_log(operation.queue)
            self.check_queue(operation.queue)

    def enqueue_entries(self, operation, queue):
        delay = ["--delay=1h"] if operation.is_delayed else []
        self.run_ctq(
            "enqueue", operation.queue, operation.tasks, *operation.objects, "--ticket", operation.ticket, *delay
        )
        due_at = next(ticks) if operation.is_delayed else None
        for name in operation.objects:
            queue.add_entry(Entry(operation.ticket, operation.tasks, name, due_at=due_at))

    def prepare_task_script(self, operation, should_block):
        self.write_config(operation.runner)
        shutil.rmtree(self.env.home / "outcomes", ignore_errors=True)
        for task, name, outcome in operation.outcomes:
            self.env.write_file(f"outcomes/{task}-{name}", f"{ops.EXIT_CODES[outcome]}\n")
        for name in ("blocked", "resume"):
            (self.env.home / name).unlink(missing_ok=True)
        if should_block:
            self.env.create_flag_file("block")

    def run_worker(self, operation, queue):
        if operation.ignores_backoffs:
            queue.make_due(queue.pending)
        should_block = queue.start_next_entry() and (operation.concurrent_operations or operation.kill_mode)
        self.prepare_task_script(operation, should_block)
        options = ["-j", operation.job_count, *(["--now"] if operation.ignores_backoffs else [])]
        worker = self.env.start_process("ctq-worker", operation.queue, *options, stderr=subprocess.PIPE)
        start_time = next(ticks)
        if should_block:
            self.interrupt_command(operation, queue, worker)

        outcomes = {(task, name): outcome for task, name, outcome in operation.outcomes}
        while entry := queue.running_entry or queue.start_next_entry():
            queue.end_run(outcomes.get((entry.task_list[entry.task_index], entry.object), "success"))
        messages = worker.communicate(timeout=120)[1]
        self.check_log(operation.queue)
        has_failure = any(
            event.time > start_time and (event.outcome == "error" or event.result == "failed") for event in queue.events
        )
        if worker.returncode != has_failure:
            raise Mismatch("the worker's exit code", f"{worker.returncode}, expected {has_failure:d}: {messages}")

    def interrupt_command(self, operation, queue, worker):
        blocked_flag = self.env.home / "blocked"
        wait_until(lambda: blocked_flag.exists() or worker.poll() is not None)
        check_equal("whether the worker has started a command", blocked_flag.exists(), True)
        self.is_ignoring_backoffs = operation.ignores_backoffs
        for concurrent_operation in operation.concurrent_operations:
            self.run_operation(concurrent_operation)
        self.is_ignoring_backoffs = False
        if operation.kill_mode:
            self.run_ctq("kill", operation.queue, "--all", *(["--retry"] if operation.kill_mode == "retry" else []))
            queue.end_run("interrupted" if operation.kill_mode == "retry" else "killed")
        self.env.create_flag_file("resume")

    def dequeue_entries(self, operation, queue):
        limit = ["--limit", operation.limit] if operation.limit else []
        output = self.run_ctq("dequeue", operation.queue, "--ticket", 1, *limit).stdout
        delivered = queue.take_ticket(operation.limit)
        check_equal("dequeue", output.splitlines(), get_lines(delivered))
        for concurrent_operation in operation.concurrent_operations:
            self.run_operation(concurrent_operation)
        self.run_ctq("release", operation.queue, 1, *(["--remove"] if operation.removes_entries else []))
        queue.release_ticket(delivered, operation.removes_entries)

    def cancel_entries(self, operation, queue):
        options = operation.selection.format_options() or ["--all"]
        self.run_ctq("cancel", operation.queue, *options, exit_code=75 if queue.is_held_by_reader else 0)
        if not queue.is_held_by_reader:
            queue.cancel_entries(operation.selection)

    def dismiss_failures(self, operation, queue):
        self.run_ctq("cancel", operation.queue, "--failed", *(operation.selection.format_options() or ["--all"]))
        queue.dismiss_failures(operation.selection)

    def retry_entries(self, operation, queue):
        selection = operation.selection
        waiting_entries = queue.find_waiting_entries(selection) if selection.object else []
        is_refused = waiting_entries and queue.is_held_by_reader
        self.run_ctq("retry", operation.queue, *selection.format_options(), exit_code=75 if is_refused else 0)
        self.model.retry_failures(queue, selection)
        if not is_refused:
            queue.make_due(waiting_entries)

    def undo_cancels(self, operation, queue):
        """Checks that each of ctq's decisions is among those that the model permits, and then applies them."""
        selection = operation.selection
        warnings = self.run_ctq("retry", operation.queue, "--cancelled", *selection.format_options()).stderr
        candidates = [
            event
            for event in queue.events
            if event.result == "cancelled" and not event.is_undone and event.entry.is_selected(selection)
        ]
        restored = []
        for record in self.read_new_records(operation.queue):
            cancel = queue.events[record["cancel_sequence"] - 1]
            if cancel not in candidates or cancel in restored:
                raise Mismatch("undo", f"{cancel.entry.line} was not selected, or has been restored already")
            restored.append(cancel)

        for earlier, later in itertools.combinations([cancel.entry for cancel in restored], 2):
            is_comparable = not any(entry.due_at or entry.origin == "undo" for entry in (earlier, later))
            is_related = earlier.object == later.object or earlier.conflicts_with(later)
            if is_comparable and is_related and earlier.enqueued_at > later.enqueued_at:
                raise Mismatch("the order of an undo", f"{earlier.line} was restored before {later.line}")
        for cancel in candidates:
            if cancel in restored:
                decisions, preceding = {"restore"}, restored[: restored.index(cancel)]
            else:
                # Equal lines have equal warnings, so a warning may be about another entry.
                decisions = {"omit", "skip"} if f"skipped {cancel.entry.line}," in warnings else {"omit"}
                preceding = [other for other in restored if other.entry.enqueued_at < cancel.entry.enqueued_at]
            permitted = self.model.get_undo_decisions(
                queue, cancel, [other.entry for other in preceding], bool(selection.object)
            )
            if not decisions & permitted:
                raise Mismatch("undo", f"{decisions} for {cancel.entry.line}, expected {permitted}: {warnings}")
        for cancel in restored:
            self.model.restore_entry(queue, cancel)

    def check_wait(self, operation, queue):
        exit_code = queue.get_wait_exit_code(operation.selection)
        timeout = "0s" if exit_code == 75 else "10s"
        options = operation.selection.format_options()
        self.run_ctq("wait", operation.queue, *options, "--timeout", timeout, exit_code=exit_code)

    def check_coverage(self, operation, queue):
        options = ["--task", operation.task, "--objects", "inventory", "--within", "1d"]
        rows = self.env.get_records("report", operation.queue, *options)[:-1]
        check_equal(
            "coverage",
            {row["object"]: row["state"] for row in rows},
            {name: self.model.get_coverage_state(queue, operation.task, name) for name in ops.OBJECTS},
        )

    def read_new_records(self, queue_name):
        records = self.env.get_records("log", queue_name)
        old_count = len(self.logs[queue_name])
        check_equal("the earlier events", records[:old_count], self.logs[queue_name])
        check_equal("sequence numbers", [record["sequence"] for record in records], list(range(1, len(records) + 1)))
        return records[old_count:]

    def check_log(self, queue_name):
        """Compares the new events. Their order is partial, so the model then adopts the recorded one."""
        events = self.model.queues[queue_name].events
        old_count = len(self.logs[queue_name])
        records = self.read_new_records(queue_name)
        new_events = events[old_count:]
        actual = [(format_line(record), record["task"], record["outcome"]) for record in records]
        expected = [(event.entry.line, event.task, event.outcome) for event in new_events]
        if sorted(actual) != sorted(expected):
            check_equal("log", actual, expected)

        unmatched = list(zip(expected, new_events))
        events[old_count:] = [unmatched.pop([key for key, _ in unmatched].index(item))[1] for item in actual]
        for earlier, later in itertools.combinations(events[old_count:], 2):
            is_related = earlier.entry.object == later.entry.object or earlier.entry.conflicts_with(later.entry)
            has_duplicate = "duplicate" in (earlier.outcome, later.outcome)
            if is_related and not has_duplicate and earlier.time > later.time:
                check_equal("the order of events", actual, expected)
        for event, record, time in zip(events[old_count:], records, sorted(event.time for event in new_events)):
            event.time = time
            original_sequence = events.index(event.original) + 1 if event.original else None
            check_equal("a duplicate's original", record["original_sequence"], original_sequence)
        self.logs[queue_name] += records

    def check_queue(self, queue_name):
        queue = self.model.queues[queue_name]
        lines = self.run_ctq("peek", queue_name, "--keep-duplicates").stdout.splitlines()
        check_equal("peek --keep-duplicates", lines, get_lines(queue.pending))
        check_equal("peek", self.run_ctq("peek", queue_name).stdout.splitlines(), get_lines(queue.get_unique_entries()))
        # In a directory, `ctq-worker --now` keeps the stored back-offs, so an entry is listed until it starts.
        waiting_states = ["delayed"] if self.is_ignoring_backoffs else ["delayed", "backing off"]
        waiting = self.env.get_records("peek", queue_name, "--waiting")
        check_equal(
            "peek --waiting",
            sorted(format_line(record) for record in waiting if record["state"] in waiting_states),
            sorted(get_lines(queue.find_waiting_entries(ops.Selection()))),
        )
        check_equal(
            "failed",
            [(format_line(record), record["outcome"]) for record in self.env.get_records("failed", queue_name)],
            [(event.entry.line, event.outcome) for event in queue.get_failures()],
        )

    def check_chain(self):
        has_heads = (self.env.home / "heads").stat().st_size > 0
        heads = self.run_ctq("verify", *(["--against", "heads"] if has_heads else [])).stdout
        check_equal(
            "verify",
            {name: int(event_count) for name, event_count, _ in map(str.split, heads.splitlines())},
            {name: len(queue.events) for name, queue in self.model.queues.items()},
        )
        self.env.write_file("heads", heads)


def find_mismatch(operations, postgres_server, driver_class=Driver):
    """Runs `operations` on an empty store, which is a directory if `postgres_server` is None."""
    if postgres_server:
        postgres_server.run_sql("drop schema if exists ctq cascade")
    env = TestEnvironment(create_temp_directory(), postgres_server and postgres_server.url)
    try:
        driver_class(env).run_operations(operations)
    except Mismatch as mismatch:
        return mismatch
    except AssertionError as error:
        return Mismatch("a query or a timeout", error)
    finally:
        env.close()
        shutil.rmtree(env.home, ignore_errors=True)
    return None


def find_counterexample(operations, postgres_server, driver_class=Driver):
    """Returns None if the programs agree with the model, and otherwise the shrunk operations and their mismatch."""
    mismatches = {operations: find_mismatch(operations, postgres_server, driver_class)}
    if not mismatches[operations]:
        return None

    def has_same_mismatch(variant):
        mismatches[variant] = mismatch = find_mismatch(variant, postgres_server, driver_class)
        return mismatch and mismatch.subject == mismatches[operations].subject

    shrunk_operations = ops.shrink_operations(operations, has_same_mismatch)
    return shrunk_operations, mismatches[shrunk_operations]


def run_seed(seed, postgres_server, operation_count=30):
    """Returns the description of a counterexample, or ""."""
    counterexample = find_counterexample(
        ops.OperationGenerator(seed).generate_operations(operation_count), postgres_server
    )
    if not counterexample:
        return ""
    operations, mismatch = counterexample
    store = "postgres" if postgres_server else "files"
    return "\n".join([f"seed {seed} on {store} shrinks to:", *(f"  {item}" for item in operations), str(mismatch)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed_count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=1)
    parser.add_argument("--store", choices=["files", "postgres"], help="default: both")
    arguments = parser.parse_args()
    servers = [] if arguments.store == "postgres" else [None]
    if arguments.store != "files":
        servers.append(PostgresServer())
    try:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seed_count):
            for server in servers:
                if description := run_seed(seed, server):
                    raise SystemExit(description)
    finally:
        for server in filter(None, servers):
            server.close()
    print(f"ok: the programs agree with the model for {arguments.seed_count} seeds")


if __name__ == "__main__":
    main()
