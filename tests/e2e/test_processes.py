"""An attempt ends when all its processes have exited. The worker's resource limits count as no attempt."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.marks import needs_root
from support.programs import BUILD_DIRECTORY, IS_SANITIZED, is_running, wait_until

DETACHING_SCRIPTS = [
    "timeout 60 ./inner",
    "setsid ./inner & wait",
    "(setsid ./inner >/dev/null 2>&1 &); wait_for_file never",
    "(setsid env -i ./inner &); wait_for_file never",
]


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"


@pytest.mark.parametrize("script_body", DETACHING_SCRIPTS)
@pytest.mark.parametrize("termination", ["time-out", "kill"])
def test_no_descendant_outlives_its_attempt(file_env, script_body, termination):
    file_env.enqueue_objects("a")
    file_env.write_script('trap "" TERM; trace $$; wait_for_file never', "inner")
    task = file_env.write_script(f"echo $$ > wrapper; {script_body}; true")
    timeout_options = ["--timeout", "1s"] if termination == "time-out" else []
    worker = file_env.start_process("ctq-worker", "q", *timeout_options, "--", task, stderr=subprocess.DEVNULL)
    wait_until(file_env.read_trace)
    if termination == "kill":
        os.kill(int((file_env.home / "wrapper").read_text()), signal.SIGKILL)
    assert worker.wait(20) == 1
    assert not is_running(file_env.read_trace()[0])


def test_daemon_of_successful_attempt_outlives_later_failure_and_worker(env):
    env.enqueue_objects("good", "bad")
    env.run_worker("q", "-j1", "--", env.write_script('(wait_for_file never) & trace $!; [ "$1" = good ]'), exit_code=1)
    assert [is_running(pid) for pid in env.read_trace()] == [True, False]
    assert env.run_ctq("barrier", "list").stdout == ""


def prepare_unprivileged_run(env):
    """Copies the programs to `env.home`, and returns a command prefix that runs them as a non-root user."""
    for directory in ("bin", "libexec"):
        shutil.copytree(
            BUILD_DIRECTORY / directory,
            env.home / directory,
            ignore=shutil.ignore_patterns("*-stepped", "unit-tests", "*-manual"),
        )
    env.run_command("chown", "-R", "4321", ".")
    return ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]


@needs_root
def test_unkillable_process_keeps_barrier(env):
    env.enqueue_objects("a")
    setpriv_prefix = prepare_unprivileged_run(env)
    # A setuid setpriv replaces sudo: it changes both the real and the effective uid of the command.
    Path(shutil.copy("/usr/bin/setpriv", env.home / "sudo")).chmod(0o4755)
    env.write_script("trace $$; wait_for_file go", "inner")
    task = env.write_script(
        '[ "$CTQ_ATTEMPT" != 1 ] || ./sudo --reuid=4322 --regid=4322 --clear-groups ./inner; trace again'
    )
    env.write_file("trace", "").chmod(0o666)
    env.start_process(
        *setpriv_prefix,
        "bin/ctq-worker",
        "q",
        "--watch",
        "--timeout",
        "1s",
        "--backoff",
        0,
        "--",
        task,
        stderr=subprocess.DEVNULL,
    )
    wait_until(
        lambda: env.read_trace()
        and f"process {env.read_trace()[0]} " in env.run_ctq("status", "--check", exit_code=None).stdout
    )
    assert len(env.read_trace()) == 1
    assert env.get_pending() == ["a"]
    env.create_flag_file("go")
    wait_until(lambda: not env.get_pending())


def test_orphaned_command_keeps_barrier_after_closing_descriptors(file_env):
    file_env.enqueue_objects("a")
    task = file_env.write_script("trace in; wait_for_file go")
    close_descriptors_script = "import os, sys; os.closerange(3, 4096); os.execv(sys.argv[1], sys.argv[1:])"
    worker = file_env.start_process("ctq-worker", "q", "--", "python3", "-c", close_descriptors_script, task)
    wait_until(
        lambda: file_env.read_trace() and b"command\t" in (file_env.queue_directory / ".ctq/barriers").read_bytes()
    )
    worker.kill()
    worker.wait()
    assert "still runs" in file_env.run_worker("q", "--", "true", exit_code=75).stderr
    file_env.create_flag_file("go")
    wait_until(lambda: file_env.run_ctq("barrier", "list").stdout == "")


def test_terminal_prompt_fails_immediately(file_env):
    file_env.enqueue_objects("a")
    master_fd, slave_fd = pty.openpty()
    task = file_env.write_script("read answer </dev/tty")
    file_env.run_command(
        "setsid", "--ctty", "--wait", "ctq-worker", "q", "--attempts", 1, "--", task, stdin=slave_fd, exit_code=1
    )
    os.close(master_fd)
    os.close(slave_fd)
    assert "/dev/tty" in file_env.get_records("failed", "q")[0]["output"]


def test_sigtstp_stops_worker_and_commands(env):
    env.enqueue_objects("a")
    worker = env.start_process("ctq-worker", "q", "--", env.write_script("trace $$; while [ ! -e go ]; do :; done"))
    wait_until(env.read_trace)
    worker.send_signal(signal.SIGTSTP)
    wait_until(lambda: is_stopped(worker.pid) and is_stopped(env.read_trace()[0]))
    env.create_flag_file("go")
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(20) == 0
    assert env.get_pending() == []


@needs_root
@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer needs a process of its own")
def test_process_limit_counts_no_attempt(env):
    env.enqueue_objects(*range(40))
    setpriv_prefix = prepare_unprivileged_run(env)
    setpriv_prefix[1] = f"--reuid={50000 + os.getpid() % 10000}"
    env.run_command("chmod", "-R", "a+rwX", ".")
    result = env.run_command(
        *setpriv_prefix,
        "prlimit",
        "--nproc=9",
        "bin/ctq-worker",
        "q",
        "-j20",
        "--attempts",
        1,
        "--",
        "sh",
        "-c",
        "exec sleep 0.05",
    )
    assert result.stderr.count("fewer commands") == 1
    assert env.get_pending() == []


def test_file_descriptor_limit_causes_no_failure(file_env):
    for number in range(100):
        file_env.write_file(f"queues/q{number}/queue0", f"u|1|t|a{number}\nu|1|one|b{number}\n")
    file_env.write_config('[tasks.t]\ncommand = ["sleep", "0.05"]\n[tasks.one]\ncommand = ["true"]\nmax_parallel = 1')
    result = file_env.run_command("prlimit", "--nofile=150", "ctq-worker", "--all", "-j100")
    assert result.stderr.count("\n") <= 1
    assert not any(status["pending"] for status in file_env.get_records("status"))
