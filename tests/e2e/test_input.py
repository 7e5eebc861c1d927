"""Parsing and validation of enqueue's input and of existing queue files."""

import os
import resource
import subprocess

import pytest
from support import dspace
from support.programs import IS_SANITIZED, parse_objects

LINE_1, LINE_2, LINE_3 = (f"ana|170000000000{n}|t|9/{n}\n" for n in (1, 2, 3))


def format_entries(*requests):
    return "".join(f"u|1|{request}\n" for request in requests)


# Each case is (queue files, expected dequeue output, expected rejected list).
QUEUE_FILE_CASES = {
    "the first duplicate is kept": ({"queue0": "x|1|t|a\ny|2|t|b\nz|3|t|a\n"}, "x|1|t|a\ny|2|t|b\n", ""),
    "a non-destructive request between duplicates": (
        {"queue0": format_entries("transmitaip|a", "check|a", "transmitaip|a")},
        format_entries("transmitaip|a", "check|a"),
        "",
    ),
    "a removal between duplicates": (
        {"queue0": format_entries("put|a", "removeaip|a", "removeaip|a", "put|a", "put|a", "removeaip|a")},
        format_entries("put|a", "removeaip|a", "put|a", "removeaip|a"),
        "",
    ),
    "task lists": (
        {"queue0": format_entries("a,b|x", "b,a|x", " a , b ,|x", "a|x")},
        format_entries("a,b|x", "b,a|x", "a|x"),
        "",
    ),
    "objects that differ by case": (
        {"queue0": format_entries("t|AB-3", "t|ab-3", "t|box 7/a b.tif")},
        format_entries("t|AB-3", "t|ab-3", "t|box 7/a b.tif"),
        "",
    ),
    "mixed charsets": (
        {"queue0": b"Zo\xc3\xab|1|t|caf\xe9\nRen\xe9|1|t|caf\xe8\n"},
        "Zoë|1|t|caf\udce9\nRen\udce9|1|t|caf\udce8\n",
        "",
    ),
    "tickets as text": (
        {"queue0": "ops|HELP-1|t|a\n|2024-05-01|t|b\n"},
        "ops|HELP-1|t|a\nunknown|2024-05-01|t|b\n",
        "",
    ),
    "saved on Windows": (
        {"queue0": "\ufeffUSER|Ticket|task|Object\r\nu|1|t|a\r\n\r\n u | 1 | t |\tb||\r\n|||\r\nu|1|t|c"},
        format_entries("t|a", "t|b", "t|c"),
        "",
    ),
    "carriage returns alone": ({"queue0": "u|1|t|a\ru|1|removeaip|b\r"}, format_entries("t|a", "removeaip|b"), ""),
    "a gap": ({"queue10": LINE_2, "queue3": LINE_1, "queue03": LINE_3}, LINE_1 + LINE_2, ""),
    "older entries in a later file": ({"queue0": LINE_2, "queue1": LINE_1 + LINE_3}, LINE_1 + LINE_2 + LINE_3, ""),
    "invalid lines among valid ones": (
        {"queue0": LINE_1 + "ana|1\na|b|1|t|x\nu|1|t|--force\nu|1|t|\n" + LINE_2},
        LINE_1 + LINE_2,
        "ana|1\na|b|1|t|x\nu|1|t|--force\nu|1|t|\n",
    ),
    "only invalid lines": ({"queue0": "Monday's list\n"}, "", "Monday's list\n"),
    "other separators and quotes": (
        {"queue0": 'u;1;t;a\n"u"|"1"|"t"|"b"\n' + LINE_3},
        LINE_3,
        'u;1;t;a\n"u"|"1"|"t"|"b"\n',
    ),
    "zeros after a power loss": (
        {"queue0": LINE_1 + "\0" * 99 + "ana|17\n" + LINE_2},
        LINE_1 + LINE_2,
        "\0" * 99 + "ana|17\n",
    ),
    "a torn destructive line": ({"queue0": LINE_1 + "u|1|removeaip|9/4"}, LINE_1, "u|1|removeaip|9/4\n"),
    "an overlong line": ({"queue0": LINE_1 + "x" * 700_000 + "\r\n" + LINE_2}, LINE_1 + LINE_2, "x" * 700_000 + "\n"),
    "a lock of DSpace's": ({"lock0": "", "queue0": "u|1|removeaip|9/1\n", "queue1": LINE_1 + LINE_2}, LINE_2, ""),
}


@pytest.mark.parametrize("case", QUEUE_FILE_CASES)
def test_existing_queue_files_are_parsed(file_env, case):
    queue_files, expected_delivered, expected_rejected = QUEUE_FILE_CASES[case]
    file_env.write_queue_files(**queue_files)
    assert file_env.run_ctq("peek", "q").stdout == expected_delivered
    assert file_env.run_ctq("dequeue", "q", "--ticket", 1).stdout == expected_delivered
    file_env.run_ctq("release", "q", 1, "--remove")
    assert file_env.run_ctq("failed", "q", "--rejected").stdout == expected_rejected
    assert file_env.get_status()["rejected"] == expected_rejected.count("\n")
    assert dspace.drain_queue(file_env.queue_directory / "q") == []


def test_invalid_lines_are_reported_with_line_number_and_counted(file_env):
    file_env.write_queue_files(queue0=LINE_1 + "nonsense\n" * 50)
    message = file_env.run_ctq("dequeue", "q", "--", "cat").stderr
    assert "q/queue0:2: bad line: it has 1 field" in message
    assert "50 bad lines" in message
    assert message.count("\n") < 10
    assert file_env.get_records("failed", "q", "--rejected")[0]["line"] == "nonsense"
    file_env.run_ctq("cancel", "q", "--rejected", "--all")
    assert file_env.get_status()["rejected"] == 0


@pytest.mark.parametrize(
    "text, expected_cause",
    [
        (b"u;1;t;a", "not semicolons"),
        (b"u,1,t,a", "not commas"),
        (b"u\t1\tt\ta", "not tabs"),
        (b'"u"|"1"|"t"|"a"', "quoted"),
        ("u|1|t|a".encode("utf-16"), "UTF-16"),
        ("u|1|t|a".encode("utf-16-be"), "UTF-16"),
        (b"Monday's list", "title"),
        (b"u|1|t|a\x1b[2J", "control character 0x1b"),
        (b"u|1|two words|a", "space"),
        (b"u|1|,|a", "task is empty"),
        (b"u|1|t|" + b"x" * 65536, "64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_line_rejects_entire_enqueue(file_env, text, expected_cause):
    message = file_env.run_ctq(
        "enqueue", "q", "--entries", file_env.write_file("in", LINE_1.encode() + text + b"\n"), exit_code=65
    ).stderr
    assert "in:2: " in message
    assert expected_cause in message
    assert not file_env.queue_directory.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["t", "ok", ""],
        ["t", " a"],
        ["t", "a|b"],
        ["t", "a\nb"],
        ["t", "--", "-rf"],
        ["a b", "x"],
        [",", "x"],
        ["t", "x", "--user", "a|b"],
        ["t", "x", "--ticket", "1\r"],
        ["task", "object", "--user", "user", "--ticket", "ticket"],
    ],
)
def test_invalid_argument_rejects_entire_enqueue(file_env, arguments):
    file_env.run_ctq("enqueue", "q", *arguments, exit_code=65)
    assert not file_env.queue_directory.exists()


@pytest.mark.parametrize("name", ["../x", "a/b", ".ctq", "", "x" * 201, "a\tb"])
def test_invalid_queue_name_is_rejected(file_env, name):
    file_env.run_ctq("enqueue", name, "t", "x", exit_code=65)
    assert list(file_env.home.iterdir()) == []


@pytest.mark.parametrize(
    "text, options",
    [
        ("\ufeff a \r\n\r\nb c\rd", []),
        ("a\0b c\0d\0", ["-0"]),
        ('\ufeffid,title\r\na,"one, ""two""\r\nthree"\r\n,\r\n"b c",x\r\n d ,y', ["--column", "id"]),
        ('Maps, old;id\r\nx, y;a\r\n"p;q";b c\r\nz;d\r\n', ["--column", "id"]),
        ("title\tid\nx,y;z\ta\ny\tb c\nz\td\n", ["--column", "id"]),
        ('The "May" export\n,,\n\nid,title\na,x\nb c,y\nd,z\n', ["--column", "id"]),
        ("\ufeffsep=:\r\nid:title\na:x\nb c:y\nd:z\n", ["--column", "id"]),
        ("id\na\nb c\nd\n", ["--column", "id"]),
        ("Title;ID\nx;a\ny;b c\nz;d\n", ["--column", "id", "--separator", ";"]),
        ("title\tid\n\ta\ny\tb c\nz\td\n", ["--column", "id", "--separator", "\\t"]),
    ],
)
def test_object_list_formats_are_parsed(file_env, text, options):
    file_env.run_ctq("enqueue", "q", "t", "--objects", file_env.write_file("in", text), *options)
    assert file_env.get_pending() == ["a", "b c", "d"]


@pytest.mark.parametrize(
    "name, text, options, expected_cause",
    [
        ("in.CSV", "id,title\na,b\n", [], "'id', 'title'"),
        ("in", "uuid,title\na,b\n", ["--column", "id"], "'uuid', 'title'"),
        ("in", 'title,id\r\n"x\r\ny",a\r\nMaps, old,b\r\n', ["--column", "id"], "in:4: the row has 3 cells"),
        ("in", 'id,title\na,"open\n', ["--column", "id"], "quote"),
        ("in", "id:title\na:b\n", ["--column", "id"], "--separator"),
        ("in", "a;b,id,c;id\n1;2,3,4;5\n", ["--column", "id"], "both if the separator is ',' and if it is ';'"),
        ("in", "Export of May\nuuid;title\na;b\n", ["--column", "id"], "in:2: there is no column 'id'"),
        ("in", "id,title\n,b\n", ["--column", "id"], "nothing in column"),
        ("in", " id \n----\n a\n(1 row)\n", [], "-At"),
        ("in", "uuid\na\n(1 row)\n", [], "-At"),
        ("in", "uuid\na\nb\n(2 rows)\n", ["--column", "uuid"], "-At"),
        ("in", "a\nb\n", ["-0"], "omit -0"),
        pytest.param("in", "./a.tif\0" * 50000, [], "-0", id="a long list with zeros"),
        ("in", "./a.tif\0./b.tif\0", [], "-0"),
    ],
)
def test_ambiguous_object_list_is_rejected_with_cause(file_env, name, text, options, expected_cause):
    assert (
        expected_cause
        in file_env.run_ctq(
            "enqueue", "q", "t", "--objects", file_env.write_file(name, text), *options, exit_code=65
        ).stderr
    )
    assert not file_env.queue_directory.exists()


def test_user_variables_have_documented_precedence(file_env):
    del file_env.variables["USER"]
    for variable in (None, "LOGNAME", "USER", "CTQ_USER"):
        if variable:
            file_env.variables[variable] = variable.lower()
        file_env.enqueue_objects(variable)
    assert [entry["user"] for entry in file_env.get_records("peek", "q")] == ["unknown", "logname", "user", "ctq_user"]


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer reserves address space")
@pytest.mark.parametrize(
    "input_options", [["--entries", "-"], ["t", "--objects", "-"], ["t", "--objects", "-", "--column", "id"]]
)
def test_unbounded_line_is_rejected_under_memory_limit(file_env, input_options):
    producer = file_env.start_process("sh", "-c", "yes | tr -d '\\n'", stdout=subprocess.PIPE)
    file_env.run_ctq(
        "enqueue",
        "q",
        *input_options,
        stdin=producer.stdout,
        exit_code=65,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (64 << 20,) * 2),
    )


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer reserves address space")
def test_gigabyte_line_in_queue_is_skipped_under_memory_limit(file_env):
    file_env.write_queue_files(queue0=LINE_1)
    with open(file_env.queue_directory / "q/queue0", "r+b") as file:
        file.seek(3 << 30)
        file.write(b"\n" + LINE_2.encode())
    result = file_env.run_ctq("peek", "q", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (64 << 20,) * 2))
    assert result.stdout == LINE_1 + LINE_2
    assert "64 KiB" in result.stderr


def test_input_larger_than_buffer_is_stored_completely(file_env):
    count = 100_000
    file_env.run_command("sh", "-c", f"seq -f '%070.0f' {count} | ctq enqueue q t --objects -")
    assert parse_objects(file_env.run_ctq("peek", "q").stdout) == [f"{number:070}" for number in range(1, count + 1)]


def test_error_lists_ten_invalid_lines_and_counts_remainder(file_env):
    for input_options, line in (
        (["--entries"], "nonsense"),
        (["t", "--objects"], "a|b"),
        (["t", "--column", "id", "--objects"], "a,b"),
    ):
        text = "id\n" * ("--column" in input_options) + f"{line}\n" * 25
        message = file_env.run_ctq("enqueue", "q", *input_options, file_env.write_file("in", text), exit_code=65).stderr
        assert message.count("/in:") == 10
        assert "and 15 more; nothing was enqueued" in message


@pytest.mark.parametrize("source", ["/dev/zero -0", "/dev/zero", "/dev/zero --column id", "/dev/urandom"])
def test_unbounded_invalid_input_is_rejected(file_env, source):
    file_env.run_ctq("enqueue", "q", "t", "--objects", *source.split(), exit_code=65)


SPECIAL_NAMES = [
    "a|b",
    "last space ",
    " first",
    "two\nlines",
    "Icon\r",
    "50%|\x1b",
    "ctq-escaped:a%7Cb",
    "caf\udce9|",
    "-rf",
]


def test_arbitrary_file_name_round_trips(env):
    env.run_ctq(
        "enqueue",
        "q",
        "t",
        "--objects",
        env.write_file("in", os.fsencode("\0".join([*SPECIAL_NAMES, "plain 100%"]))),
        "-0",
    )
    assert env.get_pending()[0] == "ctq-escaped:a%7Cb"
    assert env.get_pending()[-1] == "plain 100%"
    env.run_ctq("dequeue", "q", "--", "ctq", "enqueue", "r", "--entries", "-")
    assert [entry["object"] for entry in env.get_records("peek", "r")][:7] == SPECIAL_NAMES[:7]
    env.run_ctq("cancel", "r", "--object", "a|b", "--object", "plain 100%")
    env.run_worker("r", "--", "touch", "./{}")
    assert set(SPECIAL_NAMES[1:]) <= set(os.listdir(env.home))
    assert "a|b" not in os.listdir(env.home)


def test_empty_option_value_does_not_consume_next_argument(env):
    env.run_ctq("enqueue", "q", "t", "--user=", "a", "--ticket=7", "b")
    env.run_ctq("cancel", "q", "--task", "t", "--task=", "--dry-run")
    assert (
        "--task has no value" in env.run_ctq("cancel", "q", "--task", "t", "--task", "--dry-run", exit_code=64).stderr
    )
    for option in ("--dir=", "--database=", "--config=", "--ticket="):
        env.run_ctq("enqueue", "q", "t", option, "c", exit_code=64)
    assert env.run_ctq("peek", "q").stdout == "unknown|7|t|a\nunknown|7|t|b\n"


def test_suspicious_names_are_enqueued_with_warning(env):
    env.write_config('[tasks.vscan]\ncommand = ["true"]\n[tasks.package]\ncommand = ["true"]')
    assert env.run_ctq("enqueue", "replication", "vscan,other", "a").stderr == ""
    assert "did you mean 'vscan'" in env.run_ctq("enqueue", "replication", "vsacn", "a").stderr
    assert "did you mean 'replication'" in env.run_ctq("enqueue", "replicaton", "vscan", "a").stderr
    assert "'package' is the name of a task" in env.run_ctq("enqueue", "replication", "vscan", "package", "b").stderr
    assert env.get_pending("replication") == ["a", "a", "package", "b"]


def test_invalid_task_config_fails_only_worker(file_env):
    file_env.write_config('[tasks.t]\ncommand = ["true"\n[queues.q]\ncapacity = 1\n')
    assert "ctq.toml:" in file_env.run_ctq("enqueue", "q", "t", "a").stderr
    file_env.run_ctq("enqueue", "q", "t", "b", exit_code=75)
    file_env.run_worker("q", exit_code=78)


def test_piped_config_provides_database_and_tasks(file_env, postgres):
    file_env.write_script('[ "$1" = second ] || ctq enqueue q t second; trace "$1"')
    file_env.write_file("piped", f'database = "{postgres.url}"\n[tasks.t]\ncommand = ["./task", "{{}}"]')
    file_env.run_command("bash", "-ec", "ctq -c <(cat piped) enqueue q t first; cat piped | ctq-worker -c - q")
    assert sorted(file_env.read_trace()) == ["first", "second"]
    assert not file_env.queue_directory.exists()


@pytest.mark.parametrize("value", ["{}", "[[aa]]", "[a,b]", "[]"])
def test_brackets_in_value_are_literal(file_env, value):
    file_env.run_ctq("enqueue", "q", "t", value, "--user", value, f"--ticket={value}")
    assert file_env.run_ctq("cancel", "q", "--object", value, "--dry-run").stdout == f"{value}|{value}|t|{value}\n"
