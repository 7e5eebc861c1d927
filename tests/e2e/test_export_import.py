"""Export and import between all pairs of stores, and what `forward` and the reports do during a move."""

import copy
import hashlib
import shutil
import subprocess

import pytest
from support.programs import parse_objects, snapshot_tree, wait_until
from support.released_state import load_released_state

TASK_LIST_CONFIG = """
[tasks.first]
command = ["{script}", "first", "{{object}}"]
[tasks.second]
command = ["{script}", "second", "{{object}}"]
"""


def select_store(env, database_url=None, directory="copy"):
    """Returns `env` with another store."""
    other_env = copy.copy(env)
    other_env.queue_directory = env.home / directory
    other_env.database_url = database_url
    other_env.variables = {
        **env.variables,
        "CTQ_DIR": str(other_env.queue_directory),
        "CTQ_DATABASE": database_url or "none",
    }
    return other_env


def export_queues(env, *queues):
    path = env.home / "queues.ctq"
    with path.open("wb") as file:
        env.run_ctq("export", *queues, stdout=file)
    return path


@pytest.fixture(params=["directory", "database"])
def move_queues(request, postgres):
    """Returns a function that imports all queues of an environment into an empty store, and returns that store."""

    def export_and_import(source_env):
        path = export_queues(source_env)
        postgres.run_sql("drop schema if exists ctq cascade")
        target_env = select_store(source_env, postgres.url if request.param == "database" else None)
        target_env.run_ctq("import", path)
        return target_env

    return export_and_import


def get_answers(env, queue="q"):
    commands = [
        ("peek", queue),
        ("peek", queue, "--keep-duplicates"),
        ("peek", queue, "--waiting", "--json"),
        ("failed", queue, "--json"),
        ("log", queue, "--json"),
        ("report", queue, "--csv"),
        ("verify", queue),
    ]
    results = {command: env.run_ctq(*command, exit_code=None) for command in commands}
    answers = {command: (result.returncode, result.stdout) for command, result in results.items()}
    answers["history warnings"] = results["verify", queue].stderr + results["log", queue, "--json"].stderr
    answers["paused"] = env.get_status(queue)["paused"]
    return answers


def prepare_half_finished_list(env):
    """Leaves `half` and its duplicate in a back-off at their second task, which succeeds once `repaired` exists."""
    script = env.write_script('trace "$1 $2"; [ "$1" = first ] || [ -e repaired ]')
    env.write_config(TASK_LIST_CONFIG.format(script=script))
    env.enqueue_objects("half", "half", task="first,second")
    env.run_worker("q", exit_code=None)
    assert env.read_trace() == ["first half", "second half"]
    env.create_flag_file("repaired")


def test_import_gives_the_same_answers(env, move_queues):
    env.enqueue_objects("done", "bad", "done")
    env.run_worker("q", "--attempts", 1, "--", "test", "bad", "!=", exit_code=1)
    env.enqueue_objects("slow")
    env.run_worker("q", "--", "false", exit_code=None)
    env.enqueue_objects("pending", "cancelled", "pending")
    env.run_ctq("cancel", "q", "--object", "cancelled")
    env.run_ctq("enqueue", "q", "t", "late", "later", "--delay", "1h")
    env.run_ctq("pause", "q")
    env.enqueue_objects("other", queue="second queue")
    expected_answers = get_answers(env)
    target_env = move_queues(env)
    assert get_answers(target_env) == expected_answers
    assert target_env.get_pending("second queue") == ["other"]


def test_imported_queue_resumes_its_task_lists_and_extends_its_history(env, move_queues):
    prepare_half_finished_list(env)
    heads_path = env.write_file("heads", env.run_ctq("verify").stdout)
    target_env = move_queues(env)
    target_env.run_worker("q", "--now")
    assert target_env.read_trace()[2:] == ["second half"]
    assert target_env.get_pending() == []
    target_env.run_ctq("verify", "--against", heads_path)


@pytest.mark.parametrize("version", [1, 2])
def test_released_state_is_moved_whole(env, move_queues, version):
    load_released_state(env, version)
    if version == 2:
        # Barriers are not exported.
        env.run_ctq("barrier", "exit", "barred")
    expected_answers = get_answers(env)
    target_env = move_queues(env)
    assert get_answers(target_env) == expected_answers
    target_env.run_ctq("resume", "q")
    target_env.run_ctq("verify")


def test_sealed_segments_and_several_frames_of_entries_are_moved(env, move_queues):
    objects = [f"{index}-{'x' * 20_000}" for index in range(150)]
    env.enqueue_objects(*objects)
    env.run_ctq("dequeue", "q", "--", "sh", "-c", "cat > /dev/null")
    env.enqueue_objects(*objects)
    expected_heads = env.run_ctq("verify").stdout
    target_env = move_queues(env)
    assert target_env.run_ctq("verify").stdout == expected_heads
    assert target_env.get_pending() == objects


@pytest.mark.parametrize("damage", ["changed log", "deleted log", "gap", "pruning"])
def test_evidence_in_the_history_survives(file_env, move_queues, damage):
    file_env.enqueue_objects("one", "two")
    file_env.run_worker("q", "--", "true")
    state_directory = file_env.queue_directory / "q/.ctq"
    log_path = state_directory / "log/0000000002.log"
    intact_answers = get_answers(file_env)
    if damage == "changed log":
        log_path.write_bytes(log_path.read_bytes().replace(b"|one", b"|uno"))
    elif damage == "deleted log":
        log_path.unlink()
    else:
        marker = "history-gap-1700000000000-1700000100000" if damage == "gap" else "history-pruned-2-1700000000000-1"
        (state_directory / marker).touch()
    expected_answers = get_answers(file_env)
    assert expected_answers != intact_answers
    assert get_answers(move_queues(file_env)) == expected_answers


def test_bad_lines_are_imported_into_the_rejected_list(file_env, move_queues):
    file_env.write_queue_files(queue0="u|1|t|good\nnot an entry\n")
    snapshot = snapshot_tree(file_env.queue_directory)
    target_env = move_queues(file_env)
    assert snapshot_tree(file_env.queue_directory) == snapshot
    assert target_env.get_pending() == ["good"]
    assert "not an entry" in target_env.run_ctq("failed", "q", "--rejected").stdout


def test_entry_age_survives(file_env, move_queues):
    file_env.write_queue_files(queue0="u|text|t|old\n")
    assert move_queues(file_env).get_status()["oldest_seconds"] >= 3600


def test_running_entry_runs_again_with_its_only_attempt(env):
    env.enqueue_objects("running")
    env.start_process("ctq-worker", "q", "--attempts", 1, "--", env.write_script("trace started; wait_for_file never"))
    wait_until(env.read_trace)
    target_env = select_store(env)
    target_env.run_ctq("import", export_queues(env))
    target_env.run_worker("q", "--attempts", 1, "--", "true")
    assert [event["outcome"] for event in target_env.get_records("log", "q")] == ["success"]


def test_each_entry_is_pending_or_finished_in_a_snapshot_of_a_busy_queue(env):
    objects = [str(index) for index in range(1500)]
    env.enqueue_objects(*objects)
    worker = env.start_process("ctq-worker", "q", "-j4", "--", "true")
    wait_until(lambda: env.get_records("log", "q"))
    exports = [export_queues(env).read_bytes() for _ in range(8)]
    assert worker.wait(200) == 0
    for index, content in enumerate(exports):
        target_env = select_store(env, directory=f"copy{index}")
        target_env.run_ctq("import", env.write_file("snapshot.ctq", content))
        finished = [event["object"] for event in target_env.get_records("log", "q")]
        assert sorted(finished + target_env.get_pending()) == sorted(objects)
        target_env.run_ctq("verify")


def test_damaged_export_imports_nothing(env):
    source_env = select_store(env, directory="source")
    source_env.enqueue_objects("a", queue="first")
    source_env.enqueue_objects("b", queue="second")
    content = export_queues(source_env).read_bytes()
    second_queue_offset, end_offset = content.rindex(b"queue\t"), content.rindex(b"end\t")
    variants = [content[:length] for length in (0, 5, second_queue_offset, end_offset - 1, end_offset, -1)]
    for offset in (0, 11, second_queue_offset + 2, end_offset - 5, len(content) - 2):
        variants.append(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    variants += [content + content, content[:second_queue_offset] + content[end_offset:]]
    env.enqueue_objects("untouched")
    for variant in variants:
        env.run_ctq("import", env.write_file("damaged.ctq", variant), exit_code=65)
        assert [status["queue"] for status in env.get_records("status")] == ["q"]


@pytest.mark.parametrize("content", ["entries", "history"])
def test_queue_with_content_is_refused_and_the_others_are_imported(env, content):
    source_env = select_store(env, directory="source")
    for queue in ("empty", "new", "q"):
        source_env.enqueue_objects("exported", queue=queue)
    env.enqueue_objects(queue="empty")
    env.enqueue_objects("existing")
    if content == "history":
        env.run_worker("q", "--", "true")
    expected_answers = get_answers(env)
    assert "cannot import queue 'q'" in env.run_ctq("import", export_queues(source_env), exit_code=64).stderr
    assert get_answers(env) == expected_answers
    assert env.get_pending("empty") == ["exported"]
    assert env.get_pending("new") == ["exported"]


def test_killed_import_leaves_no_queue_and_can_be_repeated(env):
    source_env = select_store(env, directory="source")
    objects = [hashlib.sha256(b"%d" % index).hexdigest() for index in range(10_000)]
    for queue in ("first", "q"):
        source_env.enqueue_objects(*objects, queue=queue)
    path = export_queues(source_env)
    importer = env.start_process("ctq", "import", "-", stdin=subprocess.PIPE)
    # The write exceeds the pipe's capacity, so it returns only after the first queue has been staged.
    importer.stdin.buffer.write(path.read_bytes()[:-1])
    importer.stdin.flush()
    importer.kill()
    importer.wait()
    assert env.get_records("status") == []
    env.run_ctq("import", path)
    assert env.get_pending() == objects


def test_import_keeps_unrelated_files_in_a_queue_directory(file_env):
    source_env = select_store(file_env, directory="source")
    source_env.enqueue_objects("a")
    notes_path = file_env.write_file("queues/q/notes", "text")
    file_env.run_ctq("import", export_queues(source_env), exit_code=64)
    assert notes_path.read_text() == "text"


def test_export_needs_only_select_privileges(postgres_env):
    postgres_env.enqueue_objects("a")
    postgres_env.variables["PGOPTIONS"] = "-c default_transaction_read_only=on"
    target_env = select_store(postgres_env)
    target_env.run_ctq("import", export_queues(postgres_env))
    assert target_env.get_pending() == ["a"]


def test_forward_keeps_finished_tasks(postgres_env):
    directory_env = select_store(postgres_env, directory="queues")
    prepare_half_finished_list(directory_env)
    postgres_env.enqueue_objects("earlier", task="first")
    postgres_env.run_ctq("forward", "q")
    assert parse_objects(postgres_env.run_ctq("peek", "q").stdout) == ["earlier", "half"]
    postgres_env.run_worker("q", "--now")
    assert sorted(postgres_env.read_trace()[2:]) == ["first earlier", "second half"]


@pytest.mark.parametrize("command", [("report", "q"), ("log",), ("failed", "q"), ("show", "a")])
def test_reports_name_the_command_while_the_database_lacks_history(postgres_env, command):
    move_command = "ctq export q --database none | ctq import -"
    directory_env = select_store(postgres_env, directory="queues")
    directory_env.enqueue_objects("a")
    directory_env.run_worker("q", "--", "true")
    assert move_command in postgres_env.run_ctq(*command, exit_code=None).stderr
    postgres_env.run_command("bash", "-o", "pipefail", "-c", move_command)
    postgres_env.run_ctq("pause", "q")
    assert move_command not in postgres_env.run_ctq(*command).stderr
    shutil.rmtree(postgres_env.queue_directory)
    assert postgres_env.run_ctq(*command).stderr == ""
