"""Commands that outlive their worker or are hidden from it, and the state in which a command starts."""

import ctypes
import os
import shutil
import signal
import subprocess

from support.marks import needs_namespaces, needs_root
from support.programs import BUILD_DIRECTORY, is_running, wait_until


def open_inotify_descriptors(directory, count):
    libc = ctypes.CDLL(None)
    descriptors = [libc.inotify_init() for _ in range(count)]
    for descriptor in descriptors:
        libc.inotify_add_watch(descriptor, bytes(directory), 0x100)
    return descriptors


def test_barrier_is_held_while_killed_worker_exits(file_env):
    file_env.enqueue_objects("a")
    task = file_env.write_script("read -r object; trace started; wait_for_file never")
    # These are slow to close, which lengthens the interval between the release of the worker's locks and its exit.
    descriptors = open_inotify_descriptors(file_env.home, 20)
    worker = file_env.start_process("ctq-worker", "q", "--persistent", "--", task, pass_fds=descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    wait_until(file_env.read_trace)
    worker.kill()
    while worker.poll() is None:
        file_env.run_ctq("barrier", "run", "a", "--", "true", exit_code=75)
    file_env.run_ctq("barrier", "run", "a", "--", "true", exit_code=75)


@needs_root
@needs_namespaces
def test_hidden_process_keeps_object_barred(file_env):
    file_env.enqueue_objects("a")
    shutil.copy(BUILD_DIRECTORY / "bin/ctq-worker", file_env.home)
    file_env.write_file("trace", "").chmod(0o666)
    file_env.run_command("chown", "-R", "4321", file_env.queue_directory)
    # A setuid setpriv replaces sudo: it changes both the real and the effective uid of the command.
    file_env.run_command("install", "-m", "4750", "-g", "4321", shutil.which("setpriv"), "sudo")
    file_env.write_script("trace started; wait_for_file go", "inner")
    file_env.write_script("./sudo --reuid=4322 --regid=4322 --clear-groups ./inner; true")
    shell_command = (
        "mount -t proc -o hidepid=2 proc /proc && exec setpriv --reuid=4321 --regid=4321 --clear-groups "
        "./ctq-worker q --attempts 2 --timeout 1s --backoff 0s -- ./task"
    )
    file_env.run_command("unshare", "--mount", "sh", "-c", shell_command, exit_code=1)
    assert file_env.read_trace() == ["started"]
    file_env.run_ctq("barrier", "run", "a", "--", "true", exit_code=75)
    file_env.create_flag_file("go")
    wait_until(lambda: file_env.run_ctq("barrier", "run", "a", "--", "true", exit_code=None).returncode == 0)


def test_kill_terminates_all_orphaned_commands(file_env):
    file_env.enqueue_objects(*range(5))
    task = file_env.write_script("trap '' TERM; trace $$; wait_for_file never")
    worker = file_env.start_process("ctq-worker", "q", "-j5", "--", task)
    wait_until(lambda: len(file_env.read_trace()) == len(file_env.get_status()["running"]) == 5)
    worker.kill()
    worker.wait()
    file_env.run_ctq("kill", "q", "--all")
    assert [pid for pid in file_env.read_trace() if is_running(pid)] == []


def test_local_command_has_default_signal_dispositions(file_env):
    def ignore_signals():
        for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGRTMAX):
            signal.signal(signal_number, signal.SIG_IGN)

    file_env.enqueue_objects("/proc/self/status")
    result = file_env.run_worker("q", "--", "grep", "SigIgn", preexec_fn=ignore_signals)
    assert int(result.stdout.split()[-1], 16) == 0


@needs_root
def test_account_outside_etc_passwd_is_named_through_nss(file_env):
    """nss_wrapper stands in for LDAP."""
    shutil.copy(BUILD_DIRECTORY / "bin/ctq", file_env.home)
    del file_env.variables["USER"]
    file_env.variables |= {
        "LD_PRELOAD": "libnss_wrapper.so",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "NSS_WRAPPER_PASSWD": str(file_env.write_file("passwd", "ana:*:4321:4321::/:/bin/sh\n")),
        "NSS_WRAPPER_GROUP": str(file_env.write_file("group", "ana:x:4321:\n")),
    }
    file_env.run_command("./ctq", "barrier", "enter", "a", user=4321, group=4321, stderr=subprocess.STDOUT)
    assert "(ana@" in file_env.run_command("./ctq", "barrier", "list").stdout
