"""The operations of the model-based test, their seeded generator, and the shrinker."""

import dataclasses
import random
from dataclasses import dataclass

QUEUES = ("main", "other")
OBJECTS = ("a", "b", "c")
TICKETS = ("t1", "t2", "t3", "t4", "t5")
TASKS = ("copy", "scan", "remove", "purge")
DESTRUCTIVE_TASKS = frozenset({"remove", "purge"})
FENCE_TASKS = frozenset({"purge"})
MAX_ATTEMPTS = 2
EXIT_CODES = {"success": 0, "fail": 1, "error": 2, "skip": 3, "later": 75}


@dataclass(frozen=True)
class Selection:
    task: str = ""
    ticket: str = ""
    object: str = ""

    def format_options(self):
        return [f"--{name}={value}" for name, value in dataclasses.asdict(self).items() if value]


@dataclass(frozen=True)
class Enqueue:
    queue: str
    tasks: str
    ticket: str
    objects: tuple
    is_delayed: bool = False


@dataclass(frozen=True)
class RunWorker:
    """Drains `queue`. `outcomes` has `(task, object, outcome)` for the runs that do not succeed.

    With `concurrent_operations` or a `kill_mode`, the first command blocks while those operations run. It then
    continues, or is terminated by `ctq kill`, with `--retry` if `kill_mode` is "retry".
    """

    queue: str
    runner: str = "plain"
    job_count: int = 1
    ignores_backoffs: bool = False
    outcomes: tuple = ()
    concurrent_operations: tuple = ()
    kill_mode: str = ""


@dataclass(frozen=True)
class Dequeue:
    """Takes a ticket, runs `concurrent_operations`, and releases the ticket. A `limit` of 0 means none."""

    queue: str
    limit: int = 0
    removes_entries: bool = False
    concurrent_operations: tuple = ()


@dataclass(frozen=True)
class Query:
    queue: str
    selection: Selection = Selection()


class Cancel(Query):
    pass


class Dismiss(Query):
    """`ctq cancel --failed`."""


class Retry(Query):
    pass


class Undo(Query):
    """`ctq retry --cancelled`."""


class Wait(Query):
    pass


@dataclass(frozen=True)
class Report:
    queue: str
    task: str


class OperationGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # Each seed has its own mix, because frequent destructive tasks would supersede every retry.
        self.task_lists = self.random.choice(
            [
                ["copy", "copy", "scan", "copy,scan"],
                ["copy", "copy", "copy,scan", "remove"],
                ["copy", "copy", "scan", "remove", "purge", "scan,remove"],
            ]
        )

    def generate_operations(self, count):
        kinds = [Enqueue, RunWorker, Dequeue, Cancel, Dismiss, Retry, Undo, Wait, Report]
        weights = [12, 7, 2, 4, 1, 3, 4, 4, 1]
        return tuple(self.generate_operation(kind, self.choose_queue()) for kind in self.choose(kinds, weights, count))

    def choose(self, values, weights, count=1):
        return self.random.choices(values, weights, k=count)

    def choose_queue(self):
        return self.choose(QUEUES, [7, 1])[0]

    def generate_flag(self, probability):
        return self.random.random() < probability

    def generate_operation(self, kind, queue):
        if kind is Enqueue:
            objects = tuple(self.random.choices(OBJECTS, k=self.random.randint(1, 3)))
            tasks, ticket = self.random.choice(self.task_lists), self.random.choice(TICKETS)
            return Enqueue(queue, tasks, ticket, objects, self.generate_flag(0.12))
        if kind is RunWorker:
            return self.generate_worker(queue)
        if kind is Dequeue:
            operations = self.generate_concurrent_operations(queue)
            return Dequeue(queue, self.random.choice([0, 1, 2]), self.generate_flag(0.7), operations)
        if kind is Report:
            return Report(queue, self.random.choice(["copy", "scan"]))
        selection = Selection(
            task=self.random.choice(self.task_lists).split(",")[-1] if self.generate_flag(0.2) else "",
            ticket=self.random.choice(TICKETS) if self.generate_flag(0.7 if kind is Wait else 0.25) else "",
            object=self.random.choice(OBJECTS) if self.generate_flag(0.35) else "",
        )
        return kind(queue, selection)

    def generate_worker(self, queue):
        tasks = sorted({task for task_list in self.task_lists for task in task_list.split(",")})
        outcomes = tuple(
            (task, name, self.choose(["fail", "error", "skip", "later"], [3, 4, 1, 1])[0])
            for task in tasks
            for name in OBJECTS
            if self.generate_flag(0.4)
        )
        worker = RunWorker(queue, ignores_backoffs=self.generate_flag(0.5), outcomes=outcomes)
        if self.generate_flag(0.6):
            runner = self.random.choice(["plain", "batched", "persistent"])
            return dataclasses.replace(worker, runner=runner, job_count=self.random.choice([1, 3]))
        # Only with one slot and no batch is the blocked command the only entry that has started.
        return dataclasses.replace(
            worker,
            runner=self.random.choice(["plain", "persistent"]),
            concurrent_operations=self.generate_concurrent_operations(queue),
            kill_mode=self.random.choice(["", "", "fail", "retry"]),
        )

    def generate_concurrent_operations(self, queue):
        kinds = self.choose([Enqueue, Cancel, Retry, Undo, Wait], [4, 4, 1, 2, 1], self.random.randint(0, 3))
        return tuple(self.generate_operation(kind, queue) for kind in kinds)


def generate_simplifications(value):
    """Yields smaller variants of a sequence of operations, or of one of their parts. Large removals come first."""
    if isinstance(value, tuple):
        length = len(value)
        while length:
            for start in range(0, len(value), length):
                end = start + length
                yield value[:start] + value[end:]
            length //= 2
        for index, item in enumerate(value):
            if dataclasses.is_dataclass(item):
                for simplified in generate_simplifications(item):
                    yield tuple(simplified if other == index else old for other, old in enumerate(value))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            current = getattr(value, field.name)
            if field.default not in (dataclasses.MISSING, current):
                yield dataclasses.replace(value, **{field.name: field.default})
            for simplified in generate_simplifications(current):
                if simplified:
                    yield dataclasses.replace(value, **{field.name: simplified})


def shrink_operations(operations, still_fails):
    """Returns operations for which `still_fails` is true, and for no simplification of which it is."""
    passing_variants = set()
    while True:
        for variant in generate_simplifications(operations):
            if variant not in passing_variants and still_fails(variant):
                operations = variant
                break
            passing_variants.add(variant)
        else:
            return operations
