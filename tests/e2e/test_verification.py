"""ctq verify, and the PREMIS export."""

import hashlib
import shutil
from xml.etree import ElementTree

import pytest
from support.programs import SOURCE_DIRECTORY

PREMIS = {"": "http://www.loc.gov/premis/v3"}


def run_task(env, *objects, queue="q", task="t", command="true"):
    env.run_ctq("enqueue", queue, task, *objects)
    env.run_worker(queue, "-j1", "--attempts", 1, "--", command, exit_code=None)


def save_heads(env):
    return env.write_file("heads", env.run_ctq("verify").stdout)


def export_premis(env, *arguments):
    return ElementTree.fromstring(env.run_ctq("log", "--premis", *arguments).stdout)


def get_texts(element, path):
    return [match.text for match in element.iterfind(path, PREMIS)]


def test_head_digest_follows_the_documented_chain(file_env):
    run_task(file_env, "a", "b")
    digest, commit = bytes(32), b""
    for line in next(file_env.queue_directory.glob("q/.ctq/log/*.log")).read_bytes().splitlines(True)[1:]:
        if line.startswith(b"\tcommit"):
            digest, commit = hashlib.sha256(digest + commit).digest(), b""
        else:
            commit += line
    assert file_env.run_ctq("verify").stdout == f"q\t2\t{digest.hex()}\n"


def test_longer_history_extends_earlier_outputs_across_a_bulk_release(env):
    run_task(env, "a", queue="my queue")
    first_output = env.run_ctq("verify").stdout
    env.run_ctq("enqueue", "my queue", "t", "--objects", "-", input="".join(f"{n:060}\n" for n in range(60000)))
    env.run_ctq("dequeue", "my queue", "--", "wc", "-l")
    second_output = env.run_ctq("verify").stdout
    assert second_output.split("\t")[1] == "60001"
    run_task(env, "b", queue="my queue")
    mailed_text = "\ufeff" + (first_output + "\n" + second_output).replace("\t", "   ").replace("\n", "\r\n").rstrip()
    result = env.run_ctq("verify", "--against", env.write_file("heads", mailed_text))
    assert result.stdout.split("\t")[1] == "60002"
    assert result.stderr == ""


@pytest.mark.parametrize(
    "new_objects, expected_message", [(None, "was deleted"), (["a"], "lacks events 2 to 2"), (["a", "x"], "rewritten")]
)
def test_against_detects_deletion_rollback_and_rewrite(env, new_objects, expected_message):
    run_task(env, "a", "b")
    heads = save_heads(env)
    env.run_ctq("delete", "q", "--force")
    if new_objects:
        run_task(env, *new_objects)
    assert expected_message in env.run_ctq("verify", "--against", heads, exit_code=1).stderr


def test_verify_names_the_first_corrupt_event(file_env):
    for name in ("a", "b", "c"):
        run_task(file_env, name)
    log = next(file_env.queue_directory.glob("q/.ctq/log/*.log"))
    log.write_bytes(log.read_bytes().replace(b"|t|b\n", b"|t|x\n"))
    assert "corrupt record at event 2" in file_env.run_ctq("verify", exit_code=1).stderr


@pytest.mark.parametrize("content", ["", "q\t1\tabc\n", "Subject: heads\n"])
def test_against_rejects_a_file_that_is_not_an_output(file_env, content):
    run_task(file_env, "a")
    file_env.run_ctq("verify", "--against", file_env.write_file("heads", content), exit_code=65)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_head_from_before_the_migration_is_extended_after_it(file_env, version):
    shutil.copytree(SOURCE_DIRECTORY / "tests/data" / version, file_env.queue_directory)
    heads = save_heads(file_env)
    for queue in file_env.run_ctq("list").stdout.split():
        file_env.run_ctq("pause", queue)
    assert file_env.run_ctq("verify", "--against", heads).stdout != heads.read_text()


def test_premis_links_each_run_to_its_object_and_agents(env):
    env.write_config('[tasks.thumbnail]\ncommand = ["true"]\nevent_type = "creation"')
    run_task(env, "a", "a", task="fixity,thumbnail,other")
    run_task(env, "b", task="vscan", command="false")
    env.run_ctq("pause", "q")
    document = export_premis(env)
    assert get_texts(document, "object//objectIdentifierValue") == ["a", "b"]
    assert get_texts(document, "event/eventType") == ["fixity check", "creation", "execution", "virus check"]
    assert get_texts(document, "event//eventOutcome") == ["success", "success", "success", "error"]
    linked_agents = set(get_texts(document, "event//linkingAgentIdentifierValue"))
    assert linked_agents == set(get_texts(document, "agent//agentIdentifierValue"))
    assert {"true", "false"} < set(get_texts(document, "agent/agentName"))
    identifiers = get_texts(document, "event//eventIdentifierValue")
    assert len(set(identifiers)) == 4
    assert get_texts(export_premis(env, "--object", "b"), "event//eventIdentifierValue") == identifiers[3:]


def test_premis_keeps_markup_and_invalid_bytes_as_text(file_env):
    run_task(file_env, "<a>&\udcff", command=file_env.write_script(r"printf ']]>\001\357\277\277\377'"))
    document = export_premis(file_env)
    assert get_texts(document, "object//objectIdentifierValue") == [r"<a>&\xff"]
    assert get_texts(document, "event//eventOutcomeDetailNote") == [r"]]>\x01\xef\xbf\xbf\xff"]


def test_premis_without_events_has_the_queue_as_its_object(file_env):
    file_env.run_ctq("enqueue", "q", "t", "a")
    assert get_texts(export_premis(file_env), "object//objectIdentifierValue") == ["q"]


def test_event_type_must_be_in_the_vocabulary(file_env):
    file_env.write_config('[tasks.t]\ncommand = ["true"]\nevent_type = "fixity chek"')
    assert "fixity check" in file_env.run_ctq("check", exit_code=78).stdout
