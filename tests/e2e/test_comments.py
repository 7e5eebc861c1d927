"""--comment on an operator's actions."""

from support.programs import wait_until


def get_comments(env):
    return [(event["outcome"], event["comment"]) for event in env.get_records("log", "q") if event["account"]]


def test_each_action_records_its_comment(env):
    env.enqueue_objects("a", "b")
    env.run_ctq("pause", "q", "--comment", "disk\tswap\n")
    env.run_ctq("resume", "q", "--comment", "")
    env.run_ctq("cancel", "q", "--object", "a", "--comment", "wrong list")
    env.run_worker("q", "--attempts", 1, "--", "false", exit_code=1)
    env.run_ctq("retry", "q", "--comment", "restored")
    env.run_ctq("dequeue", "q", "--ticket", 1)
    env.run_ctq("release", "q", 1, "--remove", "--comment", "done by hand")
    assert get_comments(env) == [
        ("paused", "disk\tswap\n"),
        ("resumed", None),
        ("cancelled", "wrong list"),
        ("retried", "restored"),
        ("released", "done by hand"),
    ]
    assert "wrong list" in env.run_ctq("show", "a").stdout
    assert "restored" in env.get_records("report", "--incidents")[0]["comment"]


def test_comments_on_a_running_entry_reach_the_history(env):
    env.enqueue_objects("a", "b")
    script = env.write_script('trace "$1"; wait_for_file go; exit 2')
    worker = env.start_process("ctq-worker", "q", "-j2", "--", script)
    wait_until(lambda: len(env.read_trace()) == 2)
    env.run_ctq("kill", "q", "--object", "a", "--comment", "it hangs")
    env.run_ctq("cancel", "q", "--object", "b", "--comment", "not needed")
    env.write_file("go", "")
    worker.wait()
    assert {("killed", "it hangs"), ("cancelled", "not needed")} <= set(get_comments(env))


def test_overlong_comment_changes_nothing(file_env):
    file_env.enqueue_objects("a")
    file_env.run_ctq("cancel", "q", "--all", "--comment", "x" * 4097, exit_code=64)
    assert file_env.get_pending() == ["a"]
