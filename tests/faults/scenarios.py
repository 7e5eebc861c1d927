"""The operations that fault injection interrupts at every system call, and the queue states allowed afterwards."""

import json
import os
import re
import socket
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from disk import OTHER_BOOT_ID, FileNode
from support.programs import IS_SANITIZED, parse_objects

PROCEED, SHORTEN, SKIP = 0, -1, -2
DAMAGE_WARNING = re.compile("were lost|truncated or zeroed|missing from|/format is")


def sample_cases(cases):
    """Returns all `cases`, or every eleventh under the sanitizers, where process start-up is much slower."""
    return list(cases)[:: 11 if IS_SANITIZED else 1]


@dataclass
class Step:
    number: int
    call: str
    path: Path
    name: str


def run_stepped(env, command, handle_step):
    """Runs the test build of `command`. `handle_step` returns the action for each file-system call."""
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, child_socket:
        process = env.start_process(
            f"{command[0]}-stepped",
            *command[1:],
            pass_fds=[child_socket.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**env.variables, "STEP_SOCKET": str(child_socket.fileno())},
        )
        child_socket.close()
        for number, line in enumerate(parent_socket.makefile()):
            call, descriptor, name = line[:-1].split(" ", 2)
            parent_socket.send(
                struct.pack("i", handle_step(Step(number, call, Path(f"/proc/{process.pid}/fd/{descriptor}"), name)))
            )
    message = process.communicate()[1]
    return process.returncode, message


@dataclass
class RecoveredState:
    pending: list
    failed: list
    rejected: list


def get_queue_state(image, includes_history=False):
    """Returns the part of `image` that `recover_queue` depends on, so that each state is recovered only once.

    It omits the barriers, the board, and by default the history, which test_history_crashes.py checks.
    """
    omitted_names = ("barriers", "board") if includes_history else ("barriers", "board", "log")
    link_ids = {}

    def normalize_node(node):
        if isinstance(node, FileNode):
            return link_ids.setdefault(node[0], len(link_ids)), node[1]
        return tuple((name, normalize_node(child)) for name, child in sorted(node) if name not in omitted_names)

    return normalize_node(image)


def make_delayed_due(env):
    """Simulates advancing the clock."""
    state_directory = env.queue_directory / "q/.ctq"
    for path in state_directory.glob("delayed/*"):
        path.rename(path.with_name(f"1-{path.name}"))
    if (state_directory / "due").exists():
        (state_directory / "due").write_text("")


def recover_queue(env, ticket_may_remain):
    """Runs the commands that a user would, asserts that none is blocked, and returns the queue's contents."""
    make_delayed_due(env)
    peek_result = env.run_ctq("peek", "q", "--keep-duplicates", exit_code=None)
    enqueue_result = env.run_ctq("enqueue", "q", "t", "sentinel")
    assert not DAMAGE_WARNING.search(peek_result.stderr + enqueue_result.stderr)
    dequeue_command = ["dequeue", "q", "--keep-duplicates", "--", "cat"]
    dequeue_result = env.run_ctq(*dequeue_command, exit_code=None)
    if dequeue_result.returncode == 75 and ticket_may_remain:
        env.run_ctq("release", "q", 1)
        dequeue_result = env.run_ctq(*dequeue_command)
    assert dequeue_result.returncode == 0, dequeue_result.stderr
    *pending, last_object = parse_objects(dequeue_result.stdout)
    assert last_object == "sentinel"
    assert pending == parse_objects(peek_result.stdout)

    directory = env.queue_directory / "q"
    assert not list(directory.glob("lock*"))
    assert not any(path.stat().st_size for path in directory.glob("queue*"))
    failed = []
    if any(directory.glob(".ctq/failed*")):
        failed_result = env.run_ctq("failed", "q", "--json")
        assert not DAMAGE_WARNING.search(failed_result.stderr)
        failed = [json.loads(line)["object"] for line in failed_result.stdout.splitlines()]
    rejected = (directory / ".ctq/rejected").read_text().splitlines() if (directory / ".ctq/rejected").exists() else []
    return RecoveredState(pending, failed, rejected)


@dataclass
class Scenario:
    """The queue must hold `pending_before` or `pending_after`, unless `allows_intermediate` accepts its state.

    Both are space-separated lists of objects.
    """

    prepare_queue: Callable
    command: list
    pending_before: str
    pending_after: str
    allows_intermediate: Callable = lambda recovered, trace, has_power: False
    check_invariant: Callable = lambda recovered: True
    ticket_may_remain: bool = False

    def allows_state(self, recovered, succeeded, trace=(), has_power=True):
        is_complete = recovered.pending == self.pending_after.split()
        is_incomplete = recovered.pending == self.pending_before.split() or self.allows_intermediate(
            recovered, trace, has_power
        )
        return self.check_invariant(recovered) and (is_complete or (is_incomplete and not succeeded))


def format_line(name, timestamp):
    return f"u|17000000000{timestamp:02}|t|{name}\n"


def prepare_multiple_files(env):
    """Creates three queue files, with a gap in their numbers and one invalid line."""
    env.enqueue_objects()
    env.write_queue_files(
        queue0=format_line("a", 1) + format_line("d", 4),
        queue1=format_line("b", 2) + "nonsense\n" + format_line("e", 5),
        queue7=format_line("c", 3),
    )


def make_ticket_setup(*options, arrivals=("x", "a")):
    def prepare_queue(env):
        env.write_queue_files(
            queue0=format_line("a", 1) + format_line("c", 3) + format_line("a", 4), queue1=format_line("b", 2)
        )
        env.run_ctq("dequeue", "q", "--ticket", 1, *options)
        env.enqueue_objects(*arrivals)

    return prepare_queue


def prepare_dead_writer(env, number=0):
    env.enqueue_objects("a")
    with open(env.queue_directory / f"q/queue{number}", "a") as file:
        file.write("u|1|t|10673/4")
    os.link(env.queue_directory / "q/.ctq/writer", env.queue_directory / f"q/lock{number}")


def prepare_power_loss(env):
    env.enqueue_objects("a")
    with open(env.queue_directory / "q/queue0", "a") as file:
        file.write("u|1|t|10673/4")
    (env.queue_directory / "q/.ctq/appends").write_bytes(OTHER_BOOT_ID)


def prepare_ticket_and_dead_writer(env):
    env.enqueue_objects("b")
    env.run_ctq("dequeue", "q", "--ticket", 1)
    prepare_dead_writer(env, 1)


def prepare_failures(env):
    env.enqueue_objects("a", "b")
    env.run_worker("q", "--attempts", 1, "-j1", "--", "false", exit_code=1)
    env.enqueue_objects("x")


def prepare_unlocked_append(env):
    """Appends a line through a descriptor that was opened before a compaction replaced the file."""
    env.enqueue_objects("b", "a")
    with open(env.queue_directory / "q/queue0", "a") as queue_file:
        env.run_ctq("cancel", "q", "--object", "b")
        queue_file.write("u|1|t|late\n")


def prepare_due_entries(env):
    env.enqueue_objects("a")
    env.run_ctq("enqueue", "q", "t", "late", "--delay", "1h")
    make_delayed_due(env)


def prepare_two_delayed_files(env):
    for name in ("a", "b"):
        env.run_ctq("enqueue", "q", "t", name, "--delay", "1h")


def prepare_cancelled_entries(env):
    env.enqueue_objects("a", "b", "x")
    env.run_ctq("cancel", "q", "--match", "[ab]")


def prepare_worker_run(env):
    env.write_script('trace "$1"; [ "$1" != bad ]')
    env.enqueue_objects("a", "bad", "a")
    env.enqueue_objects("c", task="one,two")
    env.enqueue_objects("d")


def is_valid_partial_run(recovered, trace, has_power):
    """Unstarted entries must be pending, in order. Only the last started one may be too, or any after a power loss."""
    order = ["a", "bad", "c", "d"]
    pending = list(dict.fromkeys(recovered.pending))
    if pending[:2] == ["bad", "a"]:
        # The duplicate of a remains because its removal was not written. It runs again, and nothing is lost.
        pending[:2] = ["a", "bad"]
    repeatable_objects = trace[-1:] if has_power else trace
    return pending == [name for name in order if name not in trace or (name in repeatable_objects and name in pending)]


def make_prefix_check(pending_before, enqueued):
    return lambda recovered, trace, has_power: any(
        recovered.pending == pending_before.split() + enqueued.split()[:count] for count in range(len(enqueued))
    )


def allows_typed_line_state(recovered, trace, has_power):
    """A power loss may zero the line end that is appended to the typed line, which is then in the rejected list."""
    if not has_power and recovered.rejected == ["u|1|t|a\0"]:
        return recovered.pending == []
    return make_prefix_check("a", ENQUEUED_OBJECTS)(recovered, trace, has_power)


def has_rejected_line(recovered):
    return set(recovered.rejected) == {"nonsense"}


ENQUEUE_COMMAND = ["ctq", "enqueue", "q", "t", "10673/4211", "10673/4212"]
ENQUEUED_OBJECTS = "10673/4211 10673/4212"
RELEASE_COMMAND = ["ctq", "release", "q", 1, "--remove"]

SCENARIOS = {
    "first enqueue": Scenario(
        lambda env: None, ENQUEUE_COMMAND, "", ENQUEUED_OBJECTS, make_prefix_check("", ENQUEUED_OBJECTS)
    ),
    "enqueue": Scenario(
        lambda env: env.enqueue_objects("a"),
        ENQUEUE_COMMAND,
        "a",
        "a " + ENQUEUED_OBJECTS,
        make_prefix_check("a", ENQUEUED_OBJECTS),
    ),
    "enqueue with a text ticket": Scenario(
        lambda env: env.enqueue_objects("a"),
        [*ENQUEUE_COMMAND, "--ticket", "batch"],
        "a",
        "a " + ENQUEUED_OBJECTS,
        make_prefix_check("a", ENQUEUED_OBJECTS),
    ),
    "enqueue after a typed line": Scenario(
        lambda env: env.write_queue_files(queue0="u|1|t|a"),
        ENQUEUE_COMMAND,
        "a",
        "a " + ENQUEUED_OBJECTS,
        allows_typed_line_state,
    ),
    "enqueue under a ticket": Scenario(
        make_ticket_setup(arrivals=()),
        ENQUEUE_COMMAND,
        "a b c a",
        "a b c a " + ENQUEUED_OBJECTS,
        make_prefix_check("a b c a", ENQUEUED_OBJECTS),
        ticket_may_remain=True,
    ),
    "enqueue after a dead writer": Scenario(
        prepare_dead_writer,
        ENQUEUE_COMMAND,
        "a",
        "a " + ENQUEUED_OBJECTS,
        make_prefix_check("a", ENQUEUED_OBJECTS),
        check_invariant=lambda recovered: "u|1|t|10673/4" in recovered.rejected,
    ),
    "enqueue after a power loss": Scenario(
        prepare_power_loss,
        ENQUEUE_COMMAND,
        "a",
        "a " + ENQUEUED_OBJECTS,
        make_prefix_check("a", ENQUEUED_OBJECTS),
        check_invariant=lambda recovered: "u|1|t|10673/4" in recovered.rejected,
    ),
    "recovery of an unlocked append": Scenario(
        prepare_unlocked_append,
        ["ctq", "release", "q", "--stuck"],
        "a late",
        "a late",
        lambda recovered, trace, has_power: recovered.pending == ["a", "late", "late"],
    ),
    "dequeue": Scenario(
        lambda env: env.enqueue_objects("a", "b"),
        ["ctq", "dequeue", "q", "--ticket", 1],
        "a b",
        "a b",
        ticket_may_remain=True,
    ),
    "dequeue to a command": Scenario(
        lambda env: env.enqueue_objects("a", "b", "a"), ["ctq", "dequeue", "q", "--limit", 1, "--", "cat"], "a b a", "b"
    ),
    "compaction": Scenario(
        prepare_multiple_files,
        ["ctq", "release", "q", "--stuck"],
        "a b c d e",
        "a b c d e",
        check_invariant=has_rejected_line,
    ),
    "release, keeping": Scenario(
        make_ticket_setup(), RELEASE_COMMAND[:-1], "a b c a x a", "a b c a x a", ticket_may_remain=True
    ),
    "whole release": Scenario(make_ticket_setup(arrivals=()), RELEASE_COMMAND, "a b c a", "", ticket_may_remain=True),
    "whole release with arrivals": Scenario(
        make_ticket_setup(), RELEASE_COMMAND, "a b c a x a", "x a", ticket_may_remain=True
    ),
    "partial release": Scenario(
        make_ticket_setup("--limit", 2), RELEASE_COMMAND, "a b c a x a", "c x a", ticket_may_remain=True
    ),
    "release after a dead writer": Scenario(
        prepare_ticket_and_dead_writer, RELEASE_COMMAND, "b a", "a", ticket_may_remain=True
    ),
    "cancel": Scenario(
        prepare_multiple_files,
        ["ctq", "cancel", "q", "--object", "b", "--object", "d"],
        "a b c d e",
        "a c e",
        check_invariant=has_rejected_line,
    ),
    "retry": Scenario(
        prepare_failures,
        ["ctq", "retry", "q"],
        "x",
        "x a b",
        make_prefix_check("x", "a b"),
        check_invariant=lambda recovered: {"a", "b"} <= {*recovered.pending, *recovered.failed},
    ),
    "cancel from the failed list": Scenario(
        prepare_failures,
        ["ctq", "cancel", "q", "--failed", "--object", "a"],
        "x",
        "x",
        check_invariant=lambda recovered: "b" in recovered.failed,
    ),
    "delay": Scenario(
        lambda env: env.enqueue_objects("a"), ["ctq", "enqueue", "q", "t", "b", "--delay", "1h"], "a", "a b"
    ),
    "delayed entry becoming due": Scenario(
        prepare_due_entries,
        ["ctq", "release", "q", "--stuck"],
        "a late",
        "a late",
        lambda recovered, trace, has_power: recovered.pending == ["a", "late", "late"],
    ),
    "cancel of a delayed entry": Scenario(
        lambda env: env.run_ctq("enqueue", "q", "t", "a", "b", "--delay", "1h"),
        ["ctq", "cancel", "q", "--object", "a"],
        "a b",
        "b",
    ),
    "cancel of a whole delayed file": Scenario(
        prepare_two_delayed_files, ["ctq", "cancel", "q", "--object", "a"], "a b", "b"
    ),
    "undo": Scenario(
        prepare_cancelled_entries, ["ctq", "retry", "q", "--cancelled"], "x", "x a b", make_prefix_check("x", "a b")
    ),
    "worker": Scenario(
        prepare_worker_run,
        ["ctq-worker", "q", "-j1", "--attempts", 1, "--", "./task"],
        "a bad a c d",
        "",
        is_valid_partial_run,
        check_invariant=lambda recovered: "bad" in recovered.pending + recovered.failed,
    ),
}
