"""The reference model: what the user docs specify, on plain lists, with knowledge of every entry's identity."""

import itertools
from dataclasses import dataclass, field
from typing import Optional

from operations import DESTRUCTIVE_TASKS, FENCE_TASKS, MAX_ATTEMPTS, QUEUES, Selection

RUN_OUTCOMES = {"success", "skip", "fail", "error", "later", "killed", "released"}
# A logical clock that orders all enqueues, starts and events.
ticks = itertools.count(1)


@dataclass(eq=False)
class Entry:
    ticket: str
    tasks: str
    object: str
    # "enqueue", "retry" or "undo".
    origin: str = "enqueue"
    enqueued_at: int = field(default_factory=ticks.__next__)
    # Orders the delayed entries.
    due_at: Optional[int] = None
    started_at: Optional[int] = None
    task_index: int = 0
    attempt_count: int = 0
    is_backing_off: bool = False
    is_cancelled: bool = False
    duplicates: list = field(default_factory=list)

    @property
    def line(self):
        return f"tester|{self.ticket}|{self.tasks}|{self.object}"

    @property
    def request(self):
        return self.tasks, self.object

    @property
    def task_list(self):
        return self.tasks.split(",")

    @property
    def is_destructive(self):
        return not DESTRUCTIVE_TASKS.isdisjoint(self.task_list)

    @property
    def is_fence(self):
        return not FENCE_TASKS.isdisjoint(self.task_list)

    def is_selected(self, selection):
        return (
            selection.task in ("", *self.task_list)
            and selection.ticket in ("", self.ticket)
            and selection.object in ("", self.object)
        )

    def conflicts_with(self, other):
        """True if the order of the two entries matters. Every fence task of this test is destructive."""
        return (
            self.tasks != other.tasks
            and (self.is_destructive or other.is_destructive)
            and (self.object == other.object or self.is_fence or other.is_fence)
        )

    def copy_line(self, origin, due_at=None):
        return Entry(self.ticket, self.tasks, self.object, origin, due_at=due_at)


@dataclass(eq=False)
class Event:
    entry: Entry
    task: str
    outcome: str
    # "succeeded", "failed" or "cancelled" if the entry left the queue with this event.
    result: Optional[str] = None
    original: Optional["Event"] = None
    is_undone: bool = False
    time: int = field(default_factory=ticks.__next__)


def find_originals(entries):
    """Maps each of `entries` to its original, which is the entry itself unless it is a duplicate."""
    originals = {}
    for index, entry in enumerate(entries):
        originals[entry] = entry
        for earlier in reversed(entries[:index]):
            if earlier.conflicts_with(entry):
                break
            if earlier.request == entry.request:
                original = originals[earlier]
                if not original.started_at or entry in original.duplicates:
                    originals[entry] = original
                break
    return originals


class QueueModel:
    def __init__(self):
        self.pending = []
        self.delayed = []
        self.events = []
        self.failures = {}
        self.running_entry = None
        self.is_held_by_reader = False

    def add_entry(self, entry):
        (self.delayed if entry.due_at else self.pending).append(entry)
        self.delayed.sort(key=lambda delayed: delayed.due_at)

    def record_event(self, entry, outcome, task=None, result=None, original=None):
        self.events.append(Event(entry, task or entry.tasks, outcome, result, original))
        if result:
            (self.delayed if entry in self.delayed else self.pending).remove(entry)
        return self.events[-1]

    def finish_entry(self, entry, outcome, task, result, duplicates):
        event = self.record_event(entry, outcome, task, result)
        if result == "failed":
            self.failures[entry.request] = event
        elif outcome != "released":
            self.failures.pop(entry.request, None)
        for duplicate in duplicates:
            if duplicate in self.pending:
                self.record_event(duplicate, "duplicate", result=result, original=event)

    def get_unique_entries(self):
        return [entry for entry, original in find_originals(self.pending).items() if entry is original]

    def get_failures(self, selection=Selection()):
        """Returns the selected items of the failed list, oldest first."""
        failures = [event for event in self.failures.values() if event.entry.is_selected(selection)]
        return sorted(failures, key=lambda event: event.time)

    def take_ticket(self, limit):
        """Returns the duplicates of each delivered entry."""
        originals = find_originals(self.pending)
        delivered = self.get_unique_entries()[: limit or None]
        self.is_held_by_reader = bool(delivered)
        return {
            original: [entry for entry in self.pending if originals[entry] is original and entry is not original]
            for original in delivered
        }

    def release_ticket(self, delivered, removes_entries):
        self.is_held_by_reader = False
        for entry, duplicates in delivered.items() if removes_entries else ():
            self.finish_entry(entry, "released", None, "succeeded", duplicates)

    def get_unattached_entries(self):
        attached = {duplicate for entry in self.pending for duplicate in entry.duplicates}
        return [entry for entry in self.pending if entry not in attached]

    def find_ready_entry(self):
        """Returns the earliest entry that may start while no command is running."""
        earlier_entries = []
        backing_off_objects = {entry.object for entry in self.pending if entry.is_backing_off}
        for entry in self.get_unattached_entries():
            is_blocked = any(
                earlier.object == entry.object
                or (earlier.tasks != entry.tasks and earlier.is_fence)
                or (earlier.tasks != entry.tasks and entry.is_fence and earlier.object not in backing_off_objects)
                for earlier in earlier_entries
            )
            if not is_blocked and not entry.is_backing_off:
                return entry
            earlier_entries.append(entry)
        return None

    def start_next_entry(self):
        self.running_entry = entry = self.find_ready_entry()
        if entry and not entry.started_at:
            originals = find_originals(self.get_unattached_entries())
            entry.duplicates = [other for other in originals if originals[other] is entry and other is not entry]
            entry.started_at = next(ticks)
        return entry

    def end_run(self, outcome):
        """`outcome` is a task's outcome, "killed", or "interrupted" for `kill --retry`."""
        entry, self.running_entry = self.running_entry, None
        task = entry.task_list[entry.task_index]
        duplicates = [] if entry.is_cancelled else entry.duplicates
        entry.attempt_count += outcome == "error"
        if outcome in ("success", "skip"):
            entry.task_index += 1
            entry.attempt_count = 0
        if entry.task_index == len(entry.task_list):
            self.finish_entry(entry, outcome, task, "succeeded", duplicates)
        elif outcome in ("fail", "killed") or entry.attempt_count == MAX_ATTEMPTS:
            self.finish_entry(entry, outcome, task, "failed", duplicates)
        else:
            self.record_event(entry, "killed" if outcome == "interrupted" else outcome, task)
            entry.is_backing_off = outcome in ("error", "later")
            if entry.is_cancelled:
                self.record_event(entry, "cancelled", result="cancelled")

    def cancel_entries(self, selection):
        for entry in self.delayed + self.pending:
            if entry.is_selected(selection) and not entry.is_cancelled:
                entry.is_cancelled = True
                self.record_event(entry, "cancelled", result=None if entry is self.running_entry else "cancelled")

    def dismiss_failures(self, selection):
        for failure in self.get_failures(selection):
            del self.failures[failure.entry.request]
            self.record_event(failure.entry, "cancelled")

    def find_waiting_entries(self, selection):
        return [
            entry
            for entry in self.pending + self.delayed
            if entry.is_selected(selection) and (entry.is_backing_off or entry.due_at)
        ]

    def make_due(self, entries):
        for entry in entries:
            entry.is_backing_off = False
            if entry.due_at:
                entry.due_at = None
                entry.enqueued_at = next(ticks)
                self.delayed.remove(entry)
                self.pending.append(entry)

    def has_succeeded(self, event):
        """The duplicate of a failed entry has succeeded once a later retry of its request has."""
        return event.result == "succeeded" or (
            event.outcome == "duplicate"
            and any(
                later.result == "succeeded"
                and later.entry.request == event.entry.request
                and later.entry.origin != "enqueue"
                and later.entry.enqueued_at > event.time
                for later in self.events
            )
        )

    def get_wait_exit_code(self, selection):
        if any(entry.is_selected(selection) for entry in self.pending + self.delayed):
            return 75
        if self.get_failures(selection):
            return 1
        last_events = {
            event.entry.line if selection.ticket else event.entry.request: event
            for event in self.events
            if event.result and event.entry.is_selected(selection) and selection != Selection()
        }
        return 0 if all(map(self.has_succeeded, last_events.values())) else 1


class StoreModel:
    def __init__(self):
        self.queues = {name: QueueModel() for name in QUEUES}

    def find_conflicting_work(self, entry, since):
        """Returns `(queue, entry)` for the conflicting entries that are pending, or have run after tick `since`."""
        return [
            (queue, other)
            for queue in self.queues.values()
            for other in queue.pending
            + queue.delayed
            + [event.entry for event in queue.events if event.time > since and event.outcome in RUN_OUTCOMES]
            if other.conflicts_with(entry)
        ]

    def retry_failures(self, queue, selection):
        retried_entries = [
            failure.entry
            for failure in queue.get_failures(selection)
            if selection.object
            or not (failure.entry.is_destructive or self.find_conflicting_work(failure.entry, failure.time))
        ]
        for entry in retried_entries:
            del queue.failures[entry.request]
            queue.record_event(entry, "retried")
            queue.add_entry(entry.copy_line("retry"))

    def get_undo_decisions(self, queue, cancel, restored_entries, is_named):
        """Returns which of "restore", "omit" and "skip" are right for the entry of the event `cancel`.

        ctq may skip an entry whose order the history cannot show, so there can be several. `restored_entries` are
        those that the same command has restored before it.
        """
        entry = cancel.entry
        decisions = set()
        for run in queue.events:
            if (
                run.result == "succeeded"
                and run.outcome != "duplicate"
                and run.entry.request == entry.request
                and (run.entry.started_at or run.time) > entry.enqueued_at
                and not entry.due_at
                and not self.find_conflicting_work(entry, run.time)
                and not any(map(entry.conflicts_with, restored_entries))
            ):
                if run.outcome == "success" and run.entry.started_at > cancel.time:
                    return {"omit"}
                decisions.add("omit")
        if is_named:
            return decisions | {"restore"}

        for work_queue, work in self.find_conflicting_work(entry, cancel.time):
            if work.origin == "undo" or entry.origin == "undo" or work.due_at or entry.due_at:
                decisions.add("skip")
            elif work_queue is not queue or work.enqueued_at > entry.enqueued_at:
                return decisions | {"skip"}
        return decisions | {"restore"}

    def restore_entry(self, queue, cancel):
        cancel.is_undone = True
        queue.record_event(cancel.entry, "retried")
        queue.add_entry(cancel.entry.copy_line("undo", cancel.entry.due_at))

    def get_coverage_state(self, queue, task, name):
        events = [(event, owner is queue) for owner in self.queues.values() for event in owner.events]
        state = "never"
        for event, is_own_queue in sorted(events, key=lambda item: item[0].time):
            entry = event.entry
            if entry.object != name or event.outcome not in RUN_OUTCOMES:
                continue
            event_tasks = event.task.split(",")
            remaining_tasks = itertools.dropwhile(event_tasks[0].__ne__, entry.task_list)
            if is_own_queue and task in remaining_tasks:
                if event.outcome == "success" and event.task == task:
                    state = "ok"
                elif event.result == "failed":
                    state = "failed"
                elif state != "failed" and event.outcome in ("error", "killed"):
                    state = "unverified"
                elif state == "never" and event.outcome == "released":
                    state = "unverified"
            if state == "ok" and not DESTRUCTIVE_TASKS.isdisjoint(event_tasks):
                state = "unverified"
        return state
