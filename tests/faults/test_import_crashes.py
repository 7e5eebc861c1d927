"""A kill or a power loss at any file-system call of an import leaves the queue whole or absent."""

import shutil

from test_state_crashes import restore_each_crash_state


def get_queue_content(env):
    commands = [("peek", "q"), ("peek", "q", "--waiting", "--json"), ("failed", "q", "--json"), ("verify", "q")]
    return [env.run_ctq(*command).stdout for command in commands]


def test_crash_leaves_imported_queue_whole_or_absent(file_env):
    file_env.enqueue_objects("failed")
    file_env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    file_env.enqueue_objects("backing off")
    file_env.run_worker("q", "--backoff", "1h", "--", "false", exit_code=None)
    file_env.run_ctq("enqueue", "q", "t", "delayed", "--delay", "1h")
    expected_content = get_queue_content(file_env)
    export_path = file_env.home / "queues.ctq"
    with export_path.open("wb") as file:
        file_env.run_ctq("export", stdout=file)
    shutil.rmtree(file_env.queue_directory)

    for succeeded in restore_each_crash_state(file_env, "ctq", "import", str(export_path)):
        if succeeded or (file_env.queue_directory / "q").exists():
            assert get_queue_content(file_env) == expected_content
