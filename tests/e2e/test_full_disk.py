"""On a full disk, nothing happens without its record, and a queue can still be drained."""

import pytest
from support.marks import needs_namespaces

pytestmark = needs_namespaces

ENTRY_COUNT = 20_000
FILL_DISK = "cat /dev/zero >> queues/ballast 2>/dev/null || true"
ENQUEUE_MANY = f"seq {ENTRY_COUNT} | ctq enqueue q some-task-with-a-long-name --objects -"


def run_on_small_disk(env, script_body):
    env.queue_directory.mkdir()
    env.write_script(f"set -e\nmount -t tmpfs -o size=4m tmpfs queues\n{script_body}", "scenario")
    return env.run_command("unshare", "--mount", "./scenario")


@pytest.mark.parametrize(
    "drain_command",
    [
        "ctq dequeue q -- sh -c 'cat > /dev/null'",
        "while [ -n \"$(ctq peek q --limit 1)\" ]; do ctq dequeue q --limit 9000 -- sh -c 'cat > /dev/null'; done",
        "ctq cancel q --all",
        "ctq-worker q -j2 --batch 100 -- true",
    ],
)
def test_large_queue_drains_on_full_disk_and_records_every_entry(file_env, drain_command):
    result = run_on_small_disk(
        file_env,
        f"""{ENQUEUE_MANY}
        {FILL_DISK}
        seq 40000 50000 | ctq enqueue q t --objects - || echo "enqueue $?"
        {drain_command}
        cat queues/q/queue*
        ctq log q --csv | tail -n +2 | wc -l""",
    )
    assert result.stdout == f"enqueue 74\n{ENTRY_COUNT}\n"


def test_small_queue_starts_and_cancels_nothing_on_full_disk(file_env):
    file_env.write_script('trace "$1"')
    result = run_on_small_disk(
        file_env,
        f"""ctq enqueue q t a b
        {FILL_DISK}
        ctq-worker q -- ./task || echo "worker $?"
        ctq cancel q --all || echo "cancel $?"
        ctq peek q | wc -l""",
    )
    assert result.stdout == "worker 74\ncancel 74\n2\n"
    assert file_env.read_trace() == []


def test_running_tasks_are_recorded_after_disk_fills(file_env):
    # The failures need a new failed list and a new history, and the disk fills again between them.
    file_env.write_script(
        f"""trace "$1"
        case $1 in
            a) wait_for_file b-started; {FILL_DISK} ;;
            b) touch b-started; until [ -s queues/q/.ctq/log/*.log ]; do sleep 0.02; done; {FILL_DISK} ;;
        esac
        seq 2000; exit 1"""
    )
    result = run_on_small_disk(
        file_env,
        """ctq enqueue q t a b c
        ctq-worker q -j2 --attempts 1 --quiet -- ./task || echo "worker $?"
        ctq failed q --json | wc -l
        ctq log q --json | wc -l
        ctq peek q | cut -d'|' -f4""",
    )
    assert result.stdout == "worker 74\n2\n2\nc\n"
    assert sorted(file_env.read_trace()) == ["a", "b"]


def test_full_disk_skips_compaction_and_allows_clearing_failed_list(file_env):
    result = run_on_small_disk(
        file_env,
        f"""ctq enqueue r t x; ctq-worker r --attempts 1 -- false 2>/dev/null || true
        seq 60000 | ctq enqueue q some-long-task-name --objects -
        ctq dequeue q --limit 1 -- cat > /dev/null
        ctq enqueue q t more
        {FILL_DISK}
        ctq cancel r --failed --all; ctq failed r""",
    )
    assert result.stdout == ""
    assert result.stderr.count("not enough free disk space to copy") == 2
    assert "No space" not in result.stderr
