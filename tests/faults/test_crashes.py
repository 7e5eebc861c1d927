"""Simulates SIGKILL and power loss at every file-system call."""

import random
from collections import Counter

import pytest
from disk import DiskModel, restore_image
from scenarios import PROCEED, SCENARIOS, SKIP, get_queue_state, recover_queue, run_stepped, sample_cases
from support.programs import IS_SANITIZED

POWER_LOSS_IMAGES_PER_STEP = 12


def collect_crash_states(env, command, choose_action=lambda step: PROCEED):
    """Runs `command` once, and returns a tuple (image, succeeded, trace, has_power) for each possible crash."""
    env.queue_directory.mkdir(exist_ok=True)
    disk = DiskModel(env.queue_directory)
    rng = random.Random(1)
    states = {}

    def record_crash_states(succeeded):
        disk.record_versions()
        trace = tuple(env.read_trace())
        states[disk.get_image_after_kill(), succeeded, trace, True] = None
        for image in disk.get_images_after_power_loss(rng, POWER_LOSS_IMAGES_PER_STEP):
            states[image, succeeded, trace, False] = None

    def handle_step(step):
        record_crash_states(False)
        action = choose_action(step)
        if step.call == "fsync" and action == PROCEED:
            disk.mark_path_synced(step.path)
        return action

    exit_code, message = run_stepped(env, command, handle_step)
    assert exit_code in (0, 1), message
    record_crash_states(True)
    disk.close()
    return list(states)


def find_violations(env, scenario, states):
    recovered_states = {}
    for image, succeeded, trace, has_power in sample_cases(states):
        key = get_queue_state(image)
        if key not in recovered_states:
            restore_image(image, env.queue_directory)
            recovered_states[key] = recover_queue(env, scenario.ticket_may_remain)
        if not scenario.allows_state(recovered_states[key], succeeded, trace, has_power):
            yield f"{recovered_states[key]} after {succeeded=} {trace=} {has_power=} from {image}"


@pytest.mark.parametrize("name", SCENARIOS)
def test_crash_at_any_syscall_preserves_invariants(file_env, name):
    scenario = SCENARIOS[name]
    scenario.prepare_queue(file_env)
    states = collect_crash_states(file_env, scenario.command)
    assert next(find_violations(file_env, scenario, states), None) is None


@pytest.mark.parametrize("name", ["enqueue", "partial release", "whole release"])
def test_crash_during_recovery_preserves_invariants(file_env, name):
    scenario = SCENARIOS[name]
    scenario.prepare_queue(file_env)
    for image in sample_cases(
        dict.fromkeys(state[0] for state in collect_crash_states(file_env, scenario.command) if state[3])
    ):
        restore_image(image, file_env.queue_directory)
        states = collect_crash_states(file_env, ["ctq", "enqueue", "q", "t", "--objects", "-"])
        assert (
            next(
                find_violations(
                    file_env, scenario, [(recovery_image, False, (), False) for recovery_image, *_ in states]
                ),
                None,
            )
            is None
        )


def test_power_loss_repeats_only_entries_finished_in_last_second(file_env):
    file_env.enqueue_objects("a", "b")
    task = file_env.write_script('[ "$1" = a ] || { sleep 1; trace later; }')
    late_images = {
        image for image, _, trace, _ in collect_crash_states(file_env, ["ctq-worker", "q", "-j1", "--", task]) if trace
    }
    assert late_images
    for image in sample_cases({get_queue_state(image): image for image in late_images}.values()):
        restore_image(image, file_env.queue_directory)
        assert "a" not in recover_queue(file_env, False).pending


@pytest.mark.parametrize("first_command", [["list"], ["pause", "q"]])
def test_power_loss_removes_no_entry_without_its_event(file_env, first_command):
    file_env.enqueue_objects("a", "b", "a")
    states = collect_crash_states(file_env, ["ctq-worker", "q", "-j1", "--", "true"])
    images = {get_queue_state(image, includes_history=True): image for image, *_, has_power in states if not has_power}
    for image in sample_cases(images.values()):
        restore_image(image, file_env.queue_directory)
        file_env.run_ctq(*first_command)
        recorded = [event["object"] for event in file_env.get_records("log", "q")]
        assert not Counter("aba") - Counter(recorded + file_env.get_pending()), image


def test_large_enqueue_into_empty_queue_is_atomic(file_env):
    file_env.enqueue_objects()
    file_env.write_file("many", "".join(f"{number:060000}\n" for number in range(40)))
    counts = set()
    states = collect_crash_states(file_env, ["ctq", "enqueue", "q", "t", "--objects", "many"])
    for image, succeeded in sample_cases(dict.fromkeys(state[:2] for state in states)):
        restore_image(image, file_env.queue_directory)
        counts.add((succeeded, len(recover_queue(file_env, False).pending)))
    assert counts <= {(False, 0), (False, 40), (True, 40)}


def make_fsync_matcher(name):
    return lambda step: step.call == "fsync" and step.path.resolve().name == name


def is_intent_write(step):
    return (
        step.call == "renameat" and step.name == "journal" and b"\nfold\t" in (step.path / "journal.new").read_bytes()
    )


@pytest.mark.parametrize(
    "name, should_skip",
    [
        ("enqueue", make_fsync_matcher("queue0")),
        ("first enqueue", make_fsync_matcher("q")),
        ("partial release", make_fsync_matcher("queue.new")),
        ("compaction", is_intent_write),
    ],
    ids=["the entries' sync", "the directory's sync", "the copy's sync", "the compaction's intent"],
)
@pytest.mark.skipif(IS_SANITIZED, reason="it needs every image")
def test_harness_detects_skipped_syscall(file_env, name, should_skip):
    scenario = SCENARIOS[name]
    scenario.prepare_queue(file_env)
    states = collect_crash_states(file_env, scenario.command, lambda step: SKIP if should_skip(step) else PROCEED)
    assert next(find_violations(file_env, scenario, states), None) is not None


@pytest.mark.skipif(IS_SANITIZED, reason="it needs every image")
def test_harness_detects_torn_line_without_new_boot_id(file_env, monkeypatch):
    monkeypatch.setattr("disk.simulate_reboot", lambda image: image)
    scenario = SCENARIOS["enqueue"]
    scenario.prepare_queue(file_env)
    states = collect_crash_states(file_env, scenario.command)
    assert next(find_violations(file_env, scenario, states), None) is not None
