"""Injects an error, EINTR or a short transfer at every file-system call."""

import errno
import os

import pytest
from disk import DiskModel, restore_image
from scenarios import PROCEED, SCENARIOS, SHORTEN, get_queue_state, recover_queue, run_stepped, sample_cases

READ_CALLS = {"pread", "fstatat", "getdents64"}
INTERRUPTIBLE_CALLS = {"openat", "pread", "pwrite", "fsync", "ftruncate", "fallocate"}


def list_faults(call):
    errors = [errno.EIO] if call in READ_CALLS else [errno.ENOSPC, errno.EIO, errno.EACCES]
    return errors + [errno.EINTR] * (call in INTERRUPTIBLE_CALLS) + [SHORTEN] * (call in ("pread", "pwrite"))


def take_snapshot(directory):
    disk = DiskModel(directory)
    disk.close()
    return disk.get_image_after_kill()


@pytest.mark.parametrize("name", SCENARIOS)
def test_error_at_any_syscall_preserves_invariants(file_env, name):
    scenario = SCENARIOS[name]
    file_env.queue_directory.mkdir()
    scenario.prepare_queue(file_env)
    initial_image = take_snapshot(file_env.queue_directory)
    # A restored queue file has a new inode, which makes an enqueue sync the directory.
    restore_image(initial_image, file_env.queue_directory)
    calls = []
    expected_exit_code, _ = run_stepped(file_env, scenario.command, lambda step: calls.append(step.call) or PROCEED)
    faults = [(step_index, fault) for step_index, call in enumerate(calls) for fault in list_faults(call)]

    recovered_states = {}
    for step_index, fault in sample_cases(faults):
        restore_image(initial_image, file_env.queue_directory)
        (file_env.home / "trace").unlink(missing_ok=True)
        exit_code, message = run_stepped(
            file_env,
            scenario.command,
            lambda step: fault if (step.number, step.call) == (step_index, calls[step_index]) else PROCEED,
        )
        state = get_queue_state(take_snapshot(file_env.queue_directory))
        if state not in recovered_states:
            recovered_states[state] = recover_queue(file_env, scenario.ticket_may_remain)
        recovered = recovered_states[state]
        injected = f"{calls[step_index]} {step_index} with {errno.errorcode.get(fault)}"
        context = f"{injected}: exit {exit_code}, {message!r}, {recovered}"
        assert scenario.allows_state(recovered, exit_code == expected_exit_code, file_env.read_trace()), context
        if exit_code != expected_exit_code:
            assert exit_code == 74, context
            assert fault not in (errno.EINTR, SHORTEN), context
            assert str(file_env.queue_directory) in message or "/proc/" in message, context
            assert os.strerror(fault) in message, context
            assert "enqueue" not in name or recovered.pending == scenario.pending_before.split(), context
