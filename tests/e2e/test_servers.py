"""Tasks over ssh, against real sshd processes on loopback."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.marks import needs_root
from support.programs import is_running, wait_until
from support.servers import SshServer, find_descendants, send_signal


@pytest.fixture
def servers(home):
    (home / "trace").touch()
    (home / "trace").chmod(0o666)
    started_servers = [SshServer(name, home) for name in ("one", "two")]
    yield started_servers
    for server in started_servers:
        server.close()


def write_task_config(env, servers, script_body, extra_config="", tasks=("t",), **server_options):
    env.write_script(script_body)
    names = [server.name for server in servers]
    env.write_config(
        "".join(server.format_config(**server_options) for server in servers)
        + "".join(
            f'[tasks.{task}]\ncommand = ["./task", "{{object}}"]\nservers = {names}\n{extra_config}\n' for task in tasks
        )
    )


def get_slot_states(env):
    return [slot["state"] for slot in env.get_records("servers")]


def test_entries_are_distributed_with_one_login_per_server(env, servers):
    write_task_config(
        env, servers, 'mkdir "busy-$NODE" || exit 1; trace "$1 $NODE"; wait_for_file go; sleep 0.05; rmdir "busy-$NODE"'
    )
    env.enqueue_objects(*range(5))
    env.variables["TMPDIR"] = str(env.home)
    worker = env.start_process("ctq-worker", "q", "-j8")
    wait_until(lambda: len(env.read_trace()) == 2)
    assert get_slot_states(env) == ["in use", "in use"]
    assert "in use" in env.run_ctq("servers").stdout
    assert [directory.stat().st_mode & 0o777 for directory in env.home.glob("ctq-*")] == [0o700]
    env.create_flag_file("go")
    assert worker.wait(30) == 0
    assert sorted(f"{event['object']} {event['server']}" for event in env.get_records("log", "q")) == sorted(
        env.read_trace()
    )
    assert len(env.read_trace()) == 5
    assert [server.count_logins() for server in servers] == [1, 1]
    assert get_slot_states(env) == ["available", "available"]
    assert not list(env.home.glob("ctq-*"))


def test_slots_beyond_session_limit_open_second_connection(file_env, servers):
    write_task_config(file_env, servers[:1], 'trace "$1"; wait_for_file go', slots=12)
    file_env.enqueue_objects(*range(12))
    worker = file_env.start_process("ctq-worker", "q", "-j12")
    wait_until(lambda: len(file_env.read_trace()) == 12)
    file_env.create_flag_file("go")
    assert (worker.wait(30), servers[0].count_logins()) == (0, 2)


def test_task_list_runs_on_one_server(env, servers):
    write_task_config(
        env, servers, 'trace "$1 $NODE"; sleep 0.05; [ "$CTQ_TASK$CTQ_ATTEMPT" != b1 ]', 'backoff = "0"', tasks="abc"
    )
    env.enqueue_objects(*range(6), task="a,b,c")
    env.run_worker("q", "-j4", exit_code=1)
    assert len(env.read_trace()) == 24
    assert len(set(env.read_trace())) == 6


def test_objects_are_transferred_unchanged(file_env, servers):
    names = ['it\'s "so"', "$HOME `id` $(id)", "a  b\tc", "caf\udce9 ☃", "\\", "{x};&", "x" * 60000]
    write_task_config(file_env, servers[:1], '[ "$1" = "$CTQ_OBJECT" ] && [ -z "$(cat)" ] && trace "$1"')
    file_env.enqueue_objects(*names)
    file_env.run_worker("q")
    assert file_env.read_trace() == names


@pytest.mark.parametrize(
    "wrapper",
    [
        "",
        "exec timeout 1h",
        "timeout 1h",
        "setsid --wait",
        "setsid --fork sh -c ./hang; [ $1 = next ] || wait_for_file never; :",
    ],
)
def test_timeout_terminates_remote_process_group_and_frees_slot(file_env, servers, wrapper):
    file_env.write_script('trap "" TERM; sleep 60 & trace $$; trace $!; wait', "hang")
    write_task_config(file_env, servers[:1], f'[ "$1" = next ] || {wrapper} ./hang', 'timeout = "1s"\nattempts = 1')
    file_env.enqueue_objects("hung", "next")
    file_env.run_worker("q", exit_code=1)
    assert [(event["object"], event["reason"]) for event in file_env.get_records("log", "q")] == [
        ("hung", "timed out after 1 second"),
        ("next", ""),
    ]
    assert len(file_env.read_trace()) == 2
    assert not any(map(is_running, file_env.read_trace()))
    assert file_env.run_ctq("barrier", "list").stdout == ""
    assert servers[0].count_logins() == 1


def test_command_exit_255_counts_attempt_and_keeps_server_available(file_env, servers):
    write_task_config(file_env, servers[:1], "echo mine; exit 255", "attempts = 1")
    file_env.enqueue_objects("x")
    file_env.run_worker("q", exit_code=1)
    assert [(event["reason"], event["output"]) for event in file_env.get_records("failed", "q")] == [
        ("exit 255", "mine\n")
    ]
    assert get_slot_states(file_env) == ["available"]


def test_unavailable_server_fails_over_without_counting_attempt(file_env, servers):
    servers[0].stop()
    write_task_config(file_env, servers, 'trace "$NODE $CTQ_ATTEMPT"')
    file_env.enqueue_objects(*range(3))
    assert "is unavailable" in file_env.run_worker("q").stderr
    assert file_env.read_trace() == ["two 1"] * 3
    assert "refused" in file_env.get_records("servers")[0]["reason"]
    assert get_slot_states(file_env) == [
        "unavailable",
        "available",
    ]


# The first attempt hangs. A later attempt traces whether the first is still running.
HANG_ONCE = """if [ "$CTQ_ATTEMPT" = 1 ]; then trap "" TERM; trace $$; wait_for_file never
elif grep -q "^State:.[RS]" "/proc/$(head -n 1 trace)/status"; then trace overlap; else trace alone; fi"""


def test_server_stopped_during_task_is_reused_after_restart(env, servers):
    write_task_config(env, servers[:1], HANG_ONCE, 'backoff = "0"', heartbeat_timeout="3s")
    env.enqueue_objects("x")
    env.start_process("ctq-worker", "q", "--watch", stderr=subprocess.DEVNULL)
    wait_until(env.read_trace)
    servers[0].stop()
    wait_until(lambda: get_slot_states(env) == ["unavailable"])
    servers[0].start()
    wait_until(lambda: not env.get_pending(), 40)
    assert env.read_trace()[1:] == ["alone"]
    assert "lost the connection" in env.get_records("log", "q")[0]["reason"]
    wait_until(lambda: get_slot_states(env) == ["available"])


def test_stalled_connection_causes_no_overlapping_attempts(file_env, servers):
    write_task_config(file_env, servers, 'echo "$NODE" > where; ' + HANG_ONCE, 'backoff = "0"', heartbeat_timeout="3s")
    file_env.enqueue_objects("x")
    worker = file_env.start_process("ctq-worker", "q", stderr=subprocess.DEVNULL)
    wait_until(file_env.read_trace)
    stalled_server = next(server for server in servers if server.name == (file_env.home / "where").read_text().strip())
    send_signal(stalled_server.find_daemon_pids(), signal.SIGSTOP)
    assert worker.wait(60) == 1
    assert file_env.read_trace()[1:] == ["alone"]
    assert file_env.get_pending() == []


def test_killed_worker_leaves_no_command_connection_or_socket(file_env, servers):
    write_task_config(file_env, servers[:1], HANG_ONCE, heartbeat_timeout="3s")
    file_env.enqueue_objects("x")
    file_env.variables["TMPDIR"] = str(file_env.home)
    worker = file_env.start_process("ctq-worker", "q")
    wait_until(file_env.read_trace)
    descendant_pids = find_descendants(worker.pid)
    worker.kill()
    worker.wait()
    file_env.run_worker("q")
    assert file_env.read_trace()[1:] == ["alone"]
    assert not any(map(is_running, descendant_pids))
    assert not list(file_env.home.glob("ctq-*"))


@pytest.mark.parametrize(
    "break_server, expected_cause",
    [
        (lambda env, server: (server.directory / "user.pub").write_text(""), "refused the key"),
        (lambda env, server: (server.directory / "known").write_text(""), "host key is unknown"),
        (lambda env, server: Path(env.home / "task").unlink(), "has no command './task'"),
        (lambda env, server: server.stop(), "Connection refused"),
    ],
)
def test_unusable_server_reports_cause_and_keeps_entries(file_env, servers, break_server, expected_cause):
    write_task_config(file_env, servers[:1], "trace ran", "attempts = 1")
    break_server(file_env, servers[0])
    file_env.enqueue_objects("x")
    assert expected_cause in file_env.run_worker("q", exit_code=69).stderr
    assert file_env.get_pending() == ["x"]
    assert file_env.get_records("log", "q") == []
    assert "task t has no server left" in file_env.run_ctq("status", "--check", exit_code=1).stdout


@pytest.mark.parametrize("max_sessions", [1, 2, 4])
def test_low_max_sessions_opens_more_connections(file_env, servers, max_sessions):
    servers[0].restart_with_settings(f"MaxSessions {max_sessions}")
    write_task_config(file_env, servers[:1], 'trace "$1"; wait_for_file go', "attempts = 1", slots=6)
    file_env.enqueue_objects(*range(30))
    worker = file_env.start_process("ctq-worker", "q", "-j6", stderr=subprocess.PIPE)
    wait_until(lambda: len(file_env.read_trace()) == 6)
    file_env.create_flag_file("go")
    assert worker.communicate(timeout=60)[1] == ""
    assert worker.returncode == 0
    assert len(file_env.read_trace()) == 30


def test_max_sessions_0_is_reported(file_env, servers):
    servers[0].restart_with_settings("MaxSessions 0")
    write_task_config(file_env, servers[:1], "true")
    file_env.enqueue_objects("x")
    message = file_env.run_worker("q", exit_code=69).stderr
    assert "MaxSessions" in message
    assert "UNKNOWN" not in message


def test_sshd_idle_timeouts_interrupt_no_task(file_env, servers):
    servers[0].restart_with_settings("ChannelTimeout session:*=2s\nUnusedConnectionTimeout 1s")
    write_task_config(file_env, servers[:1], 'sleep "$1"; trace "$1"', "attempts = 1", heartbeat_timeout="3s")
    file_env.enqueue_objects(3)
    worker = file_env.start_process("ctq-worker", "q", "--watch", stderr=subprocess.PIPE)
    wait_until(lambda: file_env.read_trace() and "inactive connection" in servers[0].read_log())
    file_env.enqueue_objects(0)
    wait_until(lambda: not file_env.get_pending())
    worker.terminate()
    assert worker.communicate()[1] == ""
    assert file_env.read_trace() == ["3", "0"]


def test_deleted_temporary_directory_reconnects_without_losing_task(file_env, servers):
    write_task_config(
        file_env, servers[:1], 'trace "$1"; [ "$1" != slow ] || wait_for_file go', "attempts = 1", slots=2
    )
    file_env.variables["TMPDIR"] = str(file_env.home)
    file_env.enqueue_objects("slow")
    worker = file_env.start_process("ctq-worker", "q", "-j2", stderr=subprocess.PIPE)
    wait_until(file_env.read_trace)
    shutil.rmtree(next(file_env.home.glob("ctq-*")))
    file_env.enqueue_objects("next")
    wait_until(lambda: len(file_env.read_trace()) == 2)
    file_env.create_flag_file("go")
    assert worker.communicate(timeout=20)[1] == ""
    assert worker.returncode == 0


def test_remote_daemon_neither_holds_slot_nor_causes_timeout(file_env, servers):
    file_env.write_script("trace $$; wait_for_file never", "daemon")
    write_task_config(
        file_env,
        servers[:1],
        'setsid --fork ./daemon; until [ "$(wc -l < trace)" -ge "$1" ]; do :; done; echo "up $1"',
        'timeout = "15s"',
    )
    file_env.enqueue_objects(1, 2)
    file_env.run_worker("q")
    assert [event["output"] for event in file_env.get_records("log", "q")] == ["up 1\n", "up 2\n"]
    assert all(map(is_running, file_env.read_trace()))


def test_remote_child_of_killed_wrapper_terminates_before_outcome(file_env, servers):
    file_env.write_script('trap "" TERM; trace $$; wait_for_file never', "inner")
    write_task_config(
        file_env, servers[:1], "setsid ./inner & while [ ! -s trace ]; do :; done; kill -9 $$", "attempts = 1"
    )
    file_env.enqueue_objects("x")
    file_env.run_worker("q", exit_code=1)
    assert not is_running(file_env.read_trace()[0])


def test_server_slot_limit_applies_across_workers(env, servers):
    write_task_config(env, servers[:1], 'mkdir busy || trace overlap; sleep 0.1; rmdir busy; trace "$1"')
    for queue in "qr":
        env.enqueue_objects(*(f"{queue}{number}" for number in range(4)), queue=queue)
    workers = [env.start_process("ctq-worker", queue) for queue in "qr"]
    assert [worker.wait(60) for worker in workers] == [0, 0]
    assert len(env.read_trace()) == 8
    assert "overlap" not in env.read_trace()


def test_heartbeats_continue_while_worker_output_is_blocked(file_env, servers):
    write_task_config(file_env, servers[:1], "seq 100000; sleep 3", "attempts = 1", heartbeat_timeout="2s")
    file_env.enqueue_objects("x")
    file_env.start_process("ctq-worker", "q", "-v", stderr=subprocess.PIPE)
    wait_until(lambda: not file_env.get_pending())
    assert file_env.get_status()["failed"] == 0


@needs_root
def test_unkillable_remote_process_keeps_barrier(file_env, servers):
    # A setuid setpriv replaces sudo: it changes both the real and the effective uid of the command.
    Path(shutil.copy("/usr/bin/setpriv", file_env.home / "sudo")).chmod(0o4755)
    file_env.write_script("trace $$; wait_for_file go", "inner")
    write_task_config(
        file_env,
        servers[:1],
        "./sudo --reuid=4322 --regid=4322 --clear-groups ./inner; true",
        'timeout = "2s"\nbackoff = "0"',
    )
    file_env.enqueue_objects("a")
    file_env.run_worker("q", exit_code=None)
    assert len(file_env.read_trace()) == 1
    assert f"process {file_env.read_trace()[0]} " in file_env.run_ctq("status", "--check", exit_code=1).stdout
    file_env.create_flag_file("go")


def test_remote_command_supports_env_cwd_tail_and_kill(env, servers):
    (env.home / "work").mkdir()
    task = env.write_script('echo "$WORD from $OLDPWD"; trace $$; wait_for_file never')
    env.write_config(
        servers[0].format_config()
        + f'[tasks.t]\ncommand = ["{task}"]\nservers = ["one"]\ncwd = "work"\nenv.WORD = "a b"'
    )
    env.enqueue_objects("a")
    worker = env.start_process("ctq-worker", "q", stderr=subprocess.DEVNULL)
    wait_until(lambda: env.run_ctq("tail", "q").stdout == f"a: a b from {env.home}/work\n")
    (running,) = env.get_status()["running"]
    assert (running["server"], running["pid"]) == ("one", int(env.read_trace()[0]))
    env.run_ctq("kill", "q", "--all")
    assert not is_running(running["pid"])
    assert worker.wait(20) == 1
    assert env.get_records("failed", "q")[0]["outcome"] == "killed"


def test_forwardings_and_forking_in_ssh_config_are_ignored(file_env, servers):
    # The server's own port stands in for a port that the user's interactive login has bound.
    port = servers[0].port
    servers[0].options[1] = str(
        file_env.write_file(
            "ssh_config",
            f"LocalForward 127.0.0.1:{port} 127.0.0.1:{port}\nExitOnForwardFailure yes\nForkAfterAuthentication yes\n",
        )
    )
    write_task_config(file_env, servers[:1], 'trace "$1"')
    file_env.enqueue_objects("a", "b")
    file_env.run_worker("q")
    assert servers[0].count_logins() == 1


def test_proxy_jump_works_without_login_shell(file_env, servers):
    target, jump_host = servers
    target.options[1] = str(
        file_env.write_file(
            "ssh_config",
            f"ForkAfterAuthentication yes\nHost jump\nHostName 127.0.0.1\nPort {jump_host.port}\nUser curator\n"
            f"IdentityFile {jump_host.directory}/user\nUserKnownHostsFile {jump_host.directory}/known\n",
        )
    )
    target.options += ["-J", "jump"]
    write_task_config(file_env, [target], 'trace "$1"')
    file_env.enqueue_objects("a")
    file_env.variables["SHELL"] = "/bin/false"
    file_env.run_worker("q")
    assert jump_host.count_logins() == 1


def test_tmout_of_server_does_not_terminate_command(file_env, servers):
    server = servers[0]
    server.stop()
    (file_env.home / "bin").mkdir()
    (file_env.home / "bin/sh").symlink_to(shutil.which("bash"))
    config = server.directory / "config"
    config.write_text(config.read_text().replace("SetEnv", f"SetEnv TMOUT=1 PATH={file_env.home}/bin:/usr/bin:/bin"))
    server.start()
    write_task_config(file_env, [server], "sleep 2.5")
    file_env.enqueue_objects("a")
    file_env.run_worker("q")


def test_remote_command_has_default_signal_dispositions(file_env, servers):
    write_task_config(file_env, servers[:1], "exec grep SigIgn /proc/self/status")
    file_env.enqueue_objects("a")
    file_env.run_worker("q")
    standard_signal_mask = 2**31 - 1
    assert int(file_env.get_records("log", "q")[0]["output"].split()[-1], 16) & standard_signal_mask == 0
