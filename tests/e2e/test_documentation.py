"""Checks help, man pages, completion and documented examples against the programs' behaviour."""

import re
import shlex
import sys
import time

import pytest
from support import dspace
from support.programs import BUILD_DIRECTORY, SOURCE_DIRECTORY, TOOLS_DIRECTORY, wait_until

GENERATED_DIRECTORY = BUILD_DIRECTORY / "packaging"
COMMAND_REFERENCE = (SOURCE_DIRECTORY / "docs/commands.md").read_text()


@pytest.mark.parametrize("page", ["commands.md", "configuration.md"])
def test_reference_pages_match_generated_output(page):
    assert (SOURCE_DIRECTORY / "docs" / page).read_text() == (GENERATED_DIRECTORY / page).read_text()


@pytest.mark.parametrize("page", ["ctq.1", "ctq-worker.1", "ctq.toml.5"])
def test_man_pages_pass_mandoc_lint(file_env, page):
    assert (
        file_env.run_command("mandoc", "-Tlint", "-Wwarning", GENERATED_DIRECTORY / page, exit_code=None).stdout == ""
    )


def test_documented_flags_exist():
    known_flags = {
        flag for row in re.findall(r"^\| `(-.*?)`", COMMAND_REFERENCE, re.M) for flag in re.findall(r"--[a-z-]+", row)
    }
    for page in [
        SOURCE_DIRECTORY / "README.md",
        SOURCE_DIRECTORY / "packaging/ctq.cron.in",
        *SOURCE_DIRECTORY.glob("docs/**/*.md"),
    ]:
        for call in re.findall(r"\bctq(?:-worker)? [^`\n]*", page.read_text()):
            assert set(re.findall(r"--[a-z][a-z-]+", call)) <= known_flags, f"{page}: {call}"


@pytest.mark.parametrize(
    "example", re.findall(r"Example:\n\n```\n(.*?)```", COMMAND_REFERENCE, re.S), ids=lambda text: text.split()[1]
)
def test_help_examples_run(file_env, postgres, example):
    for queue in ("replication", "scans"):
        file_env.enqueue_objects("10673/4", queue=queue)
    command = (
        "ctq-worker"
        if example.startswith("ctq-worker")
        else "ctq " + example.split("\n")[-2].split("ctq ")[-1].split()[0]
    )
    assert example.splitlines()[0] in file_env.run_command(*command.split(), "--help").stdout
    runnable_example = example.replace(
        "--watch --database postgresql://ctq@db/ctq", f"--database {shlex.quote(postgres.url)}"
    )
    file_env.run_command("bash", "-euo", "pipefail", "-c", runnable_example)


def test_documented_configs_are_valid(file_env):
    for page in [SOURCE_DIRECTORY / "README.md", *SOURCE_DIRECTORY.glob("docs/**/*.md")]:
        for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S):
            file_env.write_config(text)
            assert "ctq.toml" not in file_env.run_ctq("servers", "--database", "none").stderr


def test_documentation_links_resolve():
    for page in [
        SOURCE_DIRECTORY / "README.md",
        SOURCE_DIRECTORY / "CHANGELOG.md",
        *SOURCE_DIRECTORY.glob("docs/**/*.md"),
    ]:
        for name, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, f"{page}: {name}#{anchor}"


@pytest.mark.parametrize(
    "arguments, expected_hint",
    [
        ([], "no command"),
        (["deqeue"], "'dequeue'"),
        (["peek", "q", "--limt", 1], "'--limit'"),
        (["peek", "q", "--limit", "x"], "expected an integer"),
        (["peek", "q", "--json=no"], "json"),
        (["dequeue", "q", "--lease", 5], "90s"),
        (["release", "q"], "ticket"),
        (["cancel", "q", "10673/4"], "--object 10673/4"),
        (["dequeue", "q", "--"], "command"),
    ],
)
def test_usage_error_prints_hint(file_env, arguments, expected_hint):
    message = file_env.run_ctq(*arguments, exit_code=64).stderr
    assert expected_hint in message
    assert "--help" in message


def test_directory_precedence_is_option_variable_config(file_env):
    file_env.write_file("ctq.toml", "this is never read")
    file_env.write_config('dir = "~/configured"')
    file_env.run_ctq("-d", "before", "enqueue", "status", "t", "a")
    file_env.run_ctq("enqueue", "q", "t", "a", "--dir=after")
    file_env.enqueue_objects("a")
    del file_env.variables["CTQ_DIR"]
    file_env.enqueue_objects("a")
    file_env.variables["XDG_CONFIG_HOME"] = str(file_env.home / "nowhere")
    file_env.enqueue_objects("a")
    created_queues = sorted(str(path.parent.relative_to(file_env.home)) for path in file_env.home.rglob("queue0"))
    assert created_queues == [".local/state/ctq/q", "after/q", "before/status", "configured/q", "queues/q"]
    file_env.run_ctq("list", "-c", "absent.toml", exit_code=78)
    file_env.run_ctq("status", "-d", "absent", exit_code=66)


def test_status_check_returns_only_nagios_exit_codes(file_env):
    del file_env.variables["CTQ_DIR"]
    assert "no queue directory" in file_env.run_ctq("status", "--check", exit_code=1).stdout
    file_env.enqueue_objects("a")
    file_env.run_ctq("status", "--check")
    for invalid_arguments in (["absent"], ["-c", "absent.toml"], ["--database", f"host={file_env.home}/absent"]):
        file_env.run_ctq("status", "--check", *invalid_arguments, exit_code=3)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize(
    "command_line, expected_candidates",
    [
        ("ctq re", "release report resume retry"),
        ("ctq release q --d", "--database --dir --dry-run --dspace-locks"),
        ("ctq -d other peek r", "remote"),
        ("ctq-worker -j 2 q r", "reports"),
        ("ctq barrier e", "enter exit"),
        ("ctq k", "kill"),
        ("ctq enqueue new v", "vscan"),
        ("ctq cancel reports --task v", "vscan vtest"),
        ("ctq wait reports --ticket u", "upload"),
        ("ctq release reports 4", "4242"),
    ],
)
def test_shell_completion_lists_candidates(file_env, shell, command_line, expected_candidates):
    file_env.write_config("[tasks.vscan]")
    file_env.run_ctq("enqueue", "reports", "vtest", "a", "--ticket", "upload")
    file_env.run_ctq("dequeue", "reports", "--ticket", 4242)
    file_env.enqueue_objects(queue="$(touch hacked)")
    file_env.run_ctq("enqueue", "remote", "t", "a", "-d", "other")
    script = {
        "bash": f". {GENERATED_DIRECTORY}/ctq.bash; COMP_WORDS=({command_line}); "
        f"COMP_CWORD={len(command_line.split()) - 1}; "
        f'_ctq; printf "%s\\n" "${{COMPREPLY[@]}}"',
        "zsh": f"compadd() {{ shift; print -l -- $@ }}; words=({command_line}); CURRENT=$#words; "
        f"complete() {{ . {GENERATED_DIRECTORY}/_ctq }}; complete",
    }[shell]
    candidates = file_env.run_command(shell, "-c", script).stdout.splitlines()
    assert (
        sorted(candidate for candidate in candidates if candidate.startswith(command_line.split()[-1]))
        == expected_candidates.split()
    )
    assert not (file_env.home / "hacked").exists()


def test_service_passes_systemd_analyze(file_env):
    unit = (SOURCE_DIRECTORY / "packaging/ctq-worker@.service.in").read_text()
    path = file_env.write_file("ctq-worker@dspace.service", unit.replace("@bindir@", f"{BUILD_DIRECTORY}/bin"))
    file_env.variables["LD_LIBRARY_PATH"] = ":".join(map(str, TOOLS_DIRECTORY.glob("**/systemd")))
    file_env.variables["SYSTEMD_UNIT_PATH"] = f"{TOOLS_DIRECTORY}/lib/systemd/system:"
    assert (
        path.name
        not in file_env.run_command(TOOLS_DIRECTORY / "usr/bin/systemd-analyze", "verify", "--man=no", path).stderr
    )
    assert "KillMode=mixed" in unit


def test_cron_commands_print_nothing_on_success(file_env):
    file_env.write_config('[tasks.t]\ncommand = ["true"]')
    file_env.enqueue_objects("a")
    for command in re.findall(r"^[\d*].* dspace (.*)", (SOURCE_DIRECTORY / "packaging/ctq.cron.in").read_text(), re.M):
        for directory in ("absent", "."):
            result = file_env.run_command("sh", "-c", command.replace("/var/lib/prometheus/node-exporter", directory))
            assert result.stdout + result.stderr == ""
    assert 'ctq_pending_entries{queue="q"} 0' in (file_env.home / "ctq.prom").read_text()


def read_recipe(title):
    return next(
        section
        for section in (SOURCE_DIRECTORY / "docs/recipes.md").read_text().split("\n## ")
        if section.startswith(title)
    )


def get_code_blocks(title, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", read_recipe(title), re.S)


def run_shell_block(env, block, **options):
    return env.run_command("bash", "-eo", "pipefail", "-c", block, **options)


def test_recipe_for_nightly_drain(file_env):
    launcher = f'"{sys.executable}", "{dspace.__file__}"'
    file_env.write_config(
        get_code_blocks("Drain", "toml")[0]
        .replace('"/dspace/bin/dspace"', launcher)
        .replace("/dspace/ctqueues", str(file_env.queue_directory))
    )
    del file_env.variables["CTQ_DIR"]
    dspace.enqueue_line(file_env.queue_directory / "replication", "Ana Bel|1700000000000|transmitaip|10673/4")
    assert (
        run_shell_block(file_env, get_code_blocks("Drain")[0]).stdout
        == "replication: DSpace runs transmitaip on 10673/4\n"
    )
    assert file_env.get_records("log", "replication")[0]["outcome"] == "success"


def test_recipe_for_consumer_script(file_env):
    file_env.write_script('cat; trace "$1 $2"; [ -e fixed ]', "bin/replicate")
    file_env.variables["PATH"] += f":{file_env.home}/bin"
    file_env.enqueue_objects("a b", "c", queue="replication")
    run_shell_block(file_env, get_code_blocks("Work")[0], exit_code=1)
    file_env.create_flag_file("fixed")
    for _ in range(2):
        run_shell_block(file_env, get_code_blocks("Work")[0])
    assert file_env.read_trace() == ["t a b", "t a b", "t c"]


def test_recipe_for_virus_scan(file_env, postgres):
    file_env.write_file(
        "export.csv",
        "id,collection,dc.title[en]\n" + "".join(f'"{n}",9/1,"Maps, ""old""\nand new"\n' for n in range(200_000)),
    )
    file_env.write_file("assetstore/12/scan 1.tif", "")
    postgres.run_sql(
        "create table item as select gen_random_uuid() as uuid, true as in_archive from generate_series(1, 200000);"
        "create table handle as select '9/' || row_number() over () as handle, uuid as resource_id from item"
    )
    file_env.variables["DSPACE_DB"] = postgres.url
    run_shell_block(file_env, get_code_blocks("Queue")[0])
    postgres.run_sql("drop table item, handle")
    assert file_env.get_status("scans")["unique"] == 400_001


@pytest.mark.parametrize(
    "setup_command, expected_message",
    [
        ("ctq dequeue replication --ticket 4242", "ticket 4242 was taken"),
        ("touch -d '3 days ago' queues/replication/lock0", "DSpace has held lock0 for 3 days"),
        ("ctq pause replication", "paused until it is resumed"),
    ],
)
def test_recipe_for_stuck_queue(file_env, setup_command, expected_message):
    file_env.enqueue_objects("a", queue="replication")
    run_shell_block(file_env, setup_command)
    remedy = re.search(rf"\| {expected_message}.*`(ctq .*)`", read_recipe("Find"))[1]
    output = run_shell_block(file_env, get_code_blocks("Find")[0]).stdout
    assert expected_message in output
    assert remedy in output
    run_shell_block(file_env, remedy)
    assert "|a" in file_env.run_ctq("dequeue", "replication").stdout


def prepare_archive_recipe(env, title):
    env.write_config(get_code_blocks(title, "toml")[0])
    return [block.replace("/archive", str(env.home / "archive")) for block in get_code_blocks(title)]


def test_recipe_for_rolling_audit(file_env):
    nightly_block, repair_block, monthly_block = prepare_archive_recipe(file_env, "Run a rolling")
    for name in ("good", "bad one"):
        file_env.write_file(f"archive/data/{name}", name)
    file_env.write_file("archive/bagit.txt", "BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n")
    run_shell_block(file_env, "cd archive; sha256sum data/* > manifest-sha256.txt")
    file_env.write_file("archive/data/bad one", "rot")
    assert "mismatch" in run_shell_block(file_env, nightly_block, exit_code=1).stderr
    run_shell_block(file_env, monthly_block)
    assert "50.0%" in (file_env.home / "coverage.html").read_text()
    file_env.write_file("archive/data/bad one", "bad one")
    assert run_shell_block(file_env, repair_block).stderr == ""
    run_shell_block(file_env, monthly_block)
    assert "restored from tape 17" in (file_env.home / "coverage.html").read_text()
    (file_env.home / "archive/data/good").unlink()
    assert "the file is missing" in run_shell_block(file_env, nightly_block.replace("80d", "1ms"), exit_code=1).stderr


def test_recipe_for_derivatives(file_env):
    file_env.write_file(".config/ctq/derive.py", get_code_blocks("Make", "python")[0])
    file_env.write_file("archive/a b.tif", "master")
    (file_env.home / "archive/gone.tif").symlink_to("absent")
    run_shell_block(file_env, prepare_archive_recipe(file_env, "Make")[0], exit_code=1)
    assert file_env.run_command("zcat", "archive/a b.tif.gz").stdout == "master"
    assert [event["reason"] for event in file_env.get_records("failed", "derivatives")] == [
        "exit 1: there is no such file"
    ]


def test_recipe_for_rate_limited_service(file_env):
    file_env.write_script("trace $(date +%s.%N)", ".config/ctq/register")
    start_time = time.time()
    run_shell_block(file_env, prepare_archive_recipe(file_env, "Call")[0])
    assert len(file_env.read_trace()) == 3
    assert max(map(float, file_env.read_trace())) >= start_time + 0.4


def test_recipe_for_accidental_enqueue(file_env):
    cancel_block, undo_block = get_code_blocks("Undo")
    file_env.enqueue_objects("right", queue="replication")
    file_env.run_ctq("enqueue", "replication", "removeaip", "a", "b", "--ticket", 1799092156320)
    run_shell_block(file_env, cancel_block)
    assert file_env.get_pending("replication") == ["right"]
    run_shell_block(file_env, undo_block)
    assert file_env.get_pending("replication") == ["right", "a", "b"]


def test_recipe_for_hung_task(file_env):
    inspect_block, kill_block = get_code_blocks("Kill")
    file_env.enqueue_objects("10673/4", "10673/5", queue="replication")
    task = file_env.write_script('[ "$1" = 10673/5 ] || { echo stuck; wait_for_file never; }')
    worker = file_env.start_process("ctq-worker", "replication", "-j1", "--", task)
    wait_until(lambda: "10673/4: stuck" in run_shell_block(file_env, inspect_block).stdout)
    assert "ctq kill replication --object 10673/4" in file_env.run_ctq("status", "--max-age", "1ms").stdout
    run_shell_block(file_env, kill_block)
    assert worker.wait(20) == 1
    assert file_env.get_pending("replication") == []


def test_recipe_for_backup_and_restore(file_env):
    backup_block, restore_block = get_code_blocks("Back up")
    file_env.variables["CTQ_DIR"] = str(file_env.home / "old/ctqueues")
    file_env.write_config('[tasks.t]\ncommand = ["test", "{object}", "!=", "bad"]\nattempts = 1')
    file_env.enqueue_objects("done", "bad")
    file_env.run_worker("q", exit_code=1)
    file_env.enqueue_objects("pending")
    file_env.run_ctq("enqueue", "q", "t", "late", "--delay", "1h")
    run_shell_block(file_env, backup_block)
    (file_env.home / "new").mkdir()
    file_env.variables["CTQ_DIR"] = str(file_env.home / "new/ctqueues")
    run_shell_block(file_env, restore_block)
    file_env.run_worker("q")
    assert {event["object"] for event in file_env.get_records("log", "q", "--outcome", "success")} == {
        "done",
        "pending",
    }
    assert (file_env.get_status()["failed"], file_env.get_status()["delayed"]) == (1, 1)


def test_recipes_for_moving_between_the_stores(postgres_env):
    page = (SOURCE_DIRECTORY / "docs/postgresql.md").read_text()
    section = page.partition("## Move queues between the stores")[2].partition("\n## ")[0]
    to_database_block, to_directory_block = re.findall(r"```sh\n(.*?)```", section, re.S)
    postgres_env.run_ctq("enqueue", "replication", "t", "a", "--database", "none")
    run_shell_block(postgres_env, to_database_block)
    assert postgres_env.get_pending("replication") == ["a"]
    run_shell_block(postgres_env, to_directory_block)
    assert postgres_env.run_ctq("peek", "replication", "--database", "none").stdout.endswith("|t|a\n")


def test_recipe_for_maintenance(file_env):
    before_block, after_block = get_code_blocks("Take storage")
    file_env.enqueue_objects("early", queue="replication")
    file_env.run_worker("replication", "--attempts", 1, "--", "false", exit_code=1)
    run_shell_block(file_env, before_block)
    file_env.enqueue_objects("during", queue="replication")
    file_env.run_worker("replication", "--", "false")
    run_shell_block(file_env, after_block)
    file_env.run_worker("replication", "-j1", "--", file_env.write_script('trace "$1"'))
    assert file_env.read_trace() == ["during", "early"]


def check_console_example(env, markdown):
    """Runs the commands of the first console block in `markdown`, and compares their output with the block's."""

    def normalize_output(text):
        return re.sub(r"\d{13}|\d+ (ms|seconds?)|\S+@\S+, pid \d+", "", text)

    session = re.search(r"```console\n(.*?)```", markdown, re.S)[1]
    for command, expected_output in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n)*)", session, re.M):
        result = run_shell_block(env, command, exit_code=1 if "--check" in command else 0)
        assert normalize_output(result.stdout) == normalize_output(expected_output)


def test_readme_example_matches_actual_output(file_env):
    check_console_example(file_env, (SOURCE_DIRECTORY / "README.md").read_text())
    assert file_env.get_pending("replication") == []


@pytest.mark.parametrize(
    "page, heading", [("entries.md", "### Which duplicates still run"), ("steering.md", "### How options combine")]
)
def test_documented_example_matches_actual_output(env, page, heading):
    check_console_example(env, (SOURCE_DIRECTORY / "docs" / page).read_text().split(heading)[1])
