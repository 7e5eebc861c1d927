"""Which commands continue after an error in a table of the configuration."""

import pytest


@pytest.mark.parametrize("lines", ["timeout = 30m\ndestructive = true", "destructve = true", 'destructive = "yes"'])
def test_hidden_task_effect_drops_no_entry(env, lines):
    env.write_config(f'[tasks.purge]\ncommand = ["true"]\n{lines}\n')
    for task in ("put", "purge", "put"):
        assert "ctq.toml:3: " in env.run_ctq("enqueue", "q", task, "a").stderr
    assert "ctq.toml:3: " in env.run_ctq("dequeue", "q", "--", "cat", exit_code=78).stderr
    env.write_config("[tasks.purge]\ndestructive = true\n")
    assert env.run_ctq("dequeue", "q", "--", "cat").stdout.count("\n") == 3


def test_only_commands_that_need_task_effects_stop(file_env):
    file_env.enqueue_objects("a")
    file_env.write_config("[tasks.purge]\ntimeout = 30m\n")
    for command in ("peek q", "cancel q --all", "retry q --all", "failed q", "release q --stuck", "report q"):
        assert "nothing was done" in file_env.run_ctq(*command.split(), exit_code=78).stderr
    for command in ("list", "log q", "pause q", "resume q", "barrier list", "servers"):
        assert "ctq.toml:2: " in file_env.run_ctq(*command.split()).stderr


def test_invalid_server_table_stops_only_its_users(file_env):
    file_env.enqueue_objects("a")
    file_env.write_config("[servers.node]\nssh = node.example\n")
    file_env.run_ctq("servers", exit_code=78)
    assert file_env.run_ctq("dequeue", "q", "--", "cat").stdout.endswith("|t|a\n")
