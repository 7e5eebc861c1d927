"""--manifest, and the task ctq-checksum."""

import hashlib
import os
import subprocess

import pytest

DECLARATION = "BagIt-Version: 1.0\nTag-File-Character-Encoding: {}\n"


def get_digest(content, algorithm="sha256"):
    return hashlib.new(algorithm, content.encode()).hexdigest()


def write_bag(env, names, encoding="UTF-8", line_end="\n"):
    """Each file's content is its name. Returns the manifest's path."""
    env.write_file("bag/bagit.txt", DECLARATION.format(encoding))
    lines = ""
    for name in names:
        env.write_file(f"bag/data/{name}", name)
        lines += f"{get_digest(name)}  data/{name.replace('%', '%25')}{line_end}"
    return env.write_file("bag/manifest-sha256.txt", lines.encode(encoding))


def check_files(env, *names, options=()):
    """Returns the code and the message of each answer."""
    output = env.run_command("ctq-checksum", *options, input="".join(f"{name}\n" for name in names)).stdout
    answers = [line.split("\t") for line in output.splitlines()]
    assert [answer[1] for answer in answers] == [str(name) for name in names]
    return [(int(answer[0]), answer[2]) for answer in answers]


def get_pending_names(env):
    return [record["object"] for record in env.get_records("peek", "q")]


@pytest.mark.parametrize("command", ["md5sum", "sha1sum -b", "sha256sum --tag", "sha512sum"])
def test_manifest_of_coreutils_gives_absolute_paths(file_env, command):
    names = ["plain", "back\\slash", "line\nbreak", "a|b", " spaces ", "-dash"]
    for name in names:
        file_env.write_file(f"files/{name}", name)
    manifest = subprocess.check_output([*command.split(), "--", *names], cwd=file_env.home / "files")
    file_env.write_file("files/SUMS", manifest)
    file_env.run_ctq("enqueue", "q", "t", "--manifest", "files/../files/SUMS")
    assert get_pending_names(file_env) == [f"{file_env.home}/files/{name}" for name in names]


@pytest.mark.parametrize("encoding, line_end", [("UTF-8", "\r\n"), ("UTF-16", "\n"), ("ISO-8859-1", "\r")])
def test_bag_is_read_in_its_declared_encoding(file_env, encoding, line_end):
    file_env.run_ctq("enqueue", "q", "t", "--manifest", write_bag(file_env, ["é 100%", "b"], encoding, line_end))
    assert [code for code, _ in check_files(file_env, *get_pending_names(file_env))] == [0, 0]


@pytest.mark.parametrize("line, cause", [("{} data/../../secret", "leaves the bag"), ("{}0 data/b", "sha256 digest")])
def test_malformed_line_is_named_and_nothing_is_enqueued(file_env, line, cause):
    manifest = write_bag(file_env, ["a"])
    manifest.write_text(manifest.read_text() + line.format(get_digest("")))
    message = file_env.run_ctq("enqueue", "q", "t", "--manifest", manifest, exit_code=65).stderr
    assert "manifest-sha256.txt:2" in message
    assert cause in message
    assert not (file_env.queue_directory / "q").exists()


def test_manifest_follows_the_rules_of_objects(file_env):
    manifest = write_bag(file_env, ["a"])
    for options in (["--objects", manifest], ["--column", "x"], ["--entries", manifest]):
        file_env.run_ctq("enqueue", "q", "t", "--manifest", manifest, *options, exit_code=64)
    file_env.run_ctq("enqueue", "q", "t", "--manifest", manifest)
    file_env.run_ctq("report", "q", "--task", "t", "--manifest", manifest, exit_code=64)
    file_env.run_ctq("cancel", "q", "--manifest", manifest)
    assert file_env.get_pending() == []


def test_audit_of_a_bag_records_the_evidence(env):
    manifest = write_bag(env, ["intact", "corrupt", "lost/file"])
    env.write_file("bag/data/corrupt", "changed")
    env.run_command("rm", "-r", "bag/data/lost")
    env.run_ctq("enqueue", "q", "fixity", "--manifest", manifest, "--unless-done-within", "90d")
    env.run_worker("q", "-j1", "--persistent", "--", "ctq-checksum", exit_code=1)
    intact, corrupt, lost = env.get_records("log", "q")
    assert f"sha256 {get_digest('intact')} (6 bytes)" in intact["reason"] + intact["output"]
    assert (corrupt["outcome"], lost["outcome"]) == ("fail", "fail")
    assert get_digest("changed") in corrupt["reason"] + corrupt["output"]
    assert get_digest("corrupt") in corrupt["reason"] + corrupt["output"]
    assert "data/lost is missing" in lost["reason"] + lost["output"]
    rows = env.get_records("report", "q", "--task", "fixity", "--manifest", manifest, "--within", "90d")
    assert [row["state"] for row in rows if "object" in row] == ["ok", "failed", "failed"]


def test_digest_sources_have_an_order_and_the_strongest_digest_is_checked(file_env):
    write_bag(file_env, ["a"])
    file_env.write_file("bag/manifest-md5.txt", f"{'0' * 32} data/a\n")
    file_env.write_file("bag/data/a.sha512", "0" * 128)
    assert check_files(file_env, "bag/data/a")[0][0] == 0
    (file_env.home / "link").symlink_to("bag")
    file_env.write_file("bag/SUMS", f"{'1' * 32}  data/a\n")
    assert "1" * 32 in check_files(file_env, "link/data/a", options=["--manifest", "bag/SUMS"])[0][1]


@pytest.mark.parametrize("sidecar", ["{}", "\ufeff{}\r\n", "{}  old name\n", "SHA256 (a) = {}\n"])
def test_sidecar_forms(file_env, sidecar):
    file_env.write_file("a", "a")
    file_env.write_file("a.md5", "0" * 32)
    file_env.write_file("a.sha256", sidecar.format(get_digest("a").upper()))
    assert check_files(file_env, "a") == [(0, f"sha256 {get_digest('a')} (1 bytes)")]


def test_each_failure_has_its_cause(file_env):
    manifest = write_bag(file_env, ["twice"])
    manifest.write_text(manifest.read_text() + f"{'0' * 64} data/twice\n")
    file_env.write_file("unlisted", "")
    os.mkfifo(file_env.home / "fifo")
    answers = check_files(file_env, "absent", "unlisted", "fifo", "/dev/zero", "bag/data/twice")
    causes = ["file is missing", "no digest is recorded", "not a regular", "not a regular", "different digests"]
    assert [(code, cause in message) for (code, message), cause in zip(answers, causes)] == [(1, True)] * 5


def test_read_error_is_retried(file_env):
    (file_env.home / "a").symlink_to("/proc/self/mem")
    file_env.write_file("a.md5", "0" * 32)
    assert check_files(file_env, "a")[0][0] == 2


def test_unreadable_manifest_uses_no_attempt(file_env):
    manifest = write_bag(file_env, ["a"])
    file_env.run_ctq("enqueue", "q", "fixity", "--manifest", manifest)
    worker_options = ["q", "--now", "--attempts", 1, "--persistent", "--", "ctq-checksum", "--manifest"]
    file_env.run_worker(*worker_options, "absent", exit_code=None)
    file_env.run_worker(*worker_options, manifest)
    assert [event["outcome"] for event in file_env.get_records("log", "q")] == ["later", "success"]


def test_changed_manifest_is_loaded_again(file_env):
    manifest = write_bag(file_env, ["a"])
    process = file_env.start_process("ctq-checksum", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for content in ("a", "deliberately changed"):
        file_env.write_file("bag/data/a", content)
        manifest.write_text(f"{get_digest(content)} {' ' * len(content)}data/a\n")
        print("bag/data/a", file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("0\t")
