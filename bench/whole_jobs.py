"""Each main job from start to end, beside the tool that a user would pick for it, with the same durability."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inputs import generate_input, make_fill_command
from services import DROP_SCHEMA, start_database
from support.programs import TOOLS_DIRECTORY
from targets import FLOCK_APPEND, SORT_UNIQUE
from timing import Benchmark, BenchmarkCase, Measurement

ENQUEUE_ONE = "ctq enqueue q transmitaip 10673/4"
# Debian's /usr/bin/psql is a Perl wrapper, whose start-up would count against the baseline.
PSQL = max(Path("/usr/lib/postgresql").glob("*/bin/psql"), default=Path("psql"))
FLOCK_NAME = "`flock`, `echo` and `sync`"
SLOW_DISK = "strace --seccomp-bpf -f -qq -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=5ms"
BEANSTALK_CLIENT = f"python3 {Path(__file__).resolve().with_name('beanstalk_client.py')}"


@contextmanager
def run_server(bench: Benchmark, socket_name: str, *arguments: str) -> Iterator[None]:
    """Runs a server that listens only on the socket `socket_name`."""
    with subprocess.Popen(arguments, env=bench.env, stdout=subprocess.DEVNULL) as server:
        try:
            while not Path(socket_name).exists() and server.poll() is None:
                time.sleep(0.01)
            yield
        finally:
            server.terminate()


def measure_cron_job(bench: Benchmark) -> None:
    lines_file = generate_input(bench, 1_000_000)
    Path("ctq-job").write_text("ctq dequeue q --ticket 1 > delivered && ctq release q 1 --remove")
    Path("sort-job").write_text(f"{SORT_UNIQUE} plain > delivered && : > plain && sync plain")
    ctq_result, sort_result = bench.run_interleaved(
        7,
        BenchmarkCase("sh ctq-job", f"rm -f delivered; {make_fill_command(lines_file)}"),
        BenchmarkCase("sh sort-job", f"rm -f delivered; cp {lines_file} plain"),
    )
    bench.compare_results(
        "Dequeue 1M lines and `release --remove`", ctq_result, "`sort -u`, then truncate and sync", sort_result, 3
    )


def measure_single_enqueues(bench: Benchmark) -> None:
    bench.run_shell(make_fill_command(generate_input(bench, 10)))
    ctq_result, flock_result = bench.run_interleaved(1000, BenchmarkCase(ENQUEUE_ONE), BenchmarkCase(FLOCK_APPEND))
    bench.compare_results("One enqueue, on a fast disk", ctq_result, FLOCK_NAME, flock_result, 2.5)
    for workload, writer_count, call_count, target in (
        ("One enqueue, each sync taking 5 ms", 1, 100, 1.2),
        ("The same with 16 writers", 16, 15, 3),
    ):
        for name, command in (("ctq-job", ENQUEUE_ONE), ("flock-job", FLOCK_APPEND)):
            loop = f"for call in $(seq {call_count}); do {command}; done"
            Path(name).write_text(f"for writer in $(seq {writer_count}); do {loop} & done; wait")
        results = bench.run_interleaved(
            3, BenchmarkCase(f"{SLOW_DISK} sh ctq-job"), BenchmarkCase(f"{SLOW_DISK} sh flock-job")
        )
        ctq_result, flock_result = (Measurement(result.seconds / (writer_count * call_count)) for result in results)
        bench.compare_results(workload, ctq_result, FLOCK_NAME, flock_result, target)


def measure_streaming(bench: Benchmark) -> None:
    lines_file = generate_input(bench, 1_000_000)
    bench.run_shell(
        rf"""awk '{{ printf "*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n$%d\r\n%s\r\n", length($0), $0 }}' {lines_file} > commands
        mkdir -p redis"""
    )
    socket_path = f"{bench.directory}/redis.socket"
    options = f"--port 0 --unixsocket {socket_path} --dir redis --appendonly yes --appendfsync always"
    # In Debian's redis-tools, the server is this program under another name.
    bench.run_shell("ln -sf /usr/bin/redis-check-rdb redis-server")
    with run_server(bench, socket_path, "./redis-server", *options.split(), "--save", ""):
        ctq_result, redis_result = bench.run_interleaved(
            5,
            BenchmarkCase(
                f"sh -c 'cat {lines_file} | ctq enqueue q --entries - --stream'", make_fill_command("/dev/null")
            ),
            BenchmarkCase(
                f"sh -c 'cat commands | redis-cli -s {socket_path} --pipe'", f"redis-cli -s {socket_path} flushall"
            ),
        )
    bench.compare_results(
        "`--stream` of 1M lines", ctq_result, "`redis-cli --pipe`, with `appendfsync always`", redis_result, 5
    )


def measure_batches(bench: Benchmark) -> None:
    lines_file = generate_input(bench, 1_000_000)
    Path("sort-job").write_text(f"{SORT_UNIQUE} {lines_file} | cut -d'|' -f4 | xargs -P2 -n1000 /bin/true")
    ctq_result, pipeline_result = bench.run_interleaved(
        5,
        BenchmarkCase("ctq-worker q -j2 --batch 1000 -- /bin/true", make_fill_command(lines_file)),
        BenchmarkCase("sh sort-job"),
    )
    bench.compare_results("1M lines, `--batch 1000`", ctq_result, "`sort`, `cut` and `xargs`", pipeline_result, 1.5)


def make_persistent_case(bench: Benchmark, answer: str, options: str = "", setup: str = "") -> BenchmarkCase:
    """`answer` is a Python expression for the answer to `line`."""
    script = f"answer-{len(answer)}.py"
    Path(script).write_text(
        f"import sys\nfor line in sys.stdin:\n    sys.stdout.write({answer})\n    sys.stdout.flush()\n"
    )
    lines_file = generate_input(bench, 100_000, "all unique")
    return BenchmarkCase(
        f"ctq-worker {options} q -j2 --persistent -- python3 {script}",
        f"{setup or 'rm -rf queues'}; ctq {options} enqueue q --entries {lines_file}",
    )


def measure_persistent_tasks(bench: Benchmark) -> None:
    lines_file = generate_input(bench, 100_000, "all unique")
    bench.run_shell("mkdir -p beanstalk")
    Path("consume-job").write_text(f"for consumer in 1 2; do {BEANSTALK_CLIENT} consume beanstalk.socket & done; wait")
    with run_server(
        bench,
        "beanstalk.socket",
        f"{TOOLS_DIRECTORY}/usr/bin/beanstalkd",
        "-l",
        "unix:beanstalk.socket",
        "-b",
        "beanstalk",
    ):
        plain_result, named_result, beanstalk_result = bench.run_interleaved(
            3,
            make_persistent_case(bench, r"'0\n'"),
            make_persistent_case(bench, r"'0\t' + line"),
            BenchmarkCase("sh consume-job", f"{BEANSTALK_CLIENT} put beanstalk.socket {lines_file}"),
        )
    baseline_name = "beanstalkd with its log, and two Python consumers"
    bench.compare_results(
        "100,000 entries through two Python processes", plain_result, baseline_name, beanstalk_result, 1.2
    )
    bench.compare_results(
        "The same, with answers that name their object", named_result, baseline_name, beanstalk_result, 4
    )


def measure_postgres_jobs(bench: Benchmark) -> None:
    with start_database(bench) as server:
        server.run_sql("create table jobs (id bigserial primary key, line text)")
        bench.run_shell("ctq -c pg.toml enqueue q t first")
        insert = "insert into jobs (line) values ('bench|1700000000000|transmitaip|10673/4')"
        ctq_result, psql_result = bench.run_interleaved(
            200,
            BenchmarkCase("ctq -c pg.toml enqueue q transmitaip 10673/4"),
            BenchmarkCase(f'{PSQL} -Xq "{server.url}" -c "{insert}"'),
        )
        bench.compare_results("One enqueue into PostgreSQL", ctq_result, "a `psql` insert", psql_result, 1)
        postgres_result, file_result = bench.run_interleaved(
            3,
            make_persistent_case(bench, r"'0\t' + line", "-c pg.toml", DROP_SCHEMA),
            make_persistent_case(bench, r"'0\t' + line"),
        )
        bench.compare_results("Named answers on PostgreSQL", postgres_result, "the file store", file_result, 0.5)


def measure_whole_jobs(bench: Benchmark) -> None:
    bench.print_comparison_header()
    measure_cron_job(bench)
    measure_single_enqueues(bench)
    measure_streaming(bench)
    measure_batches(bench)
    measure_persistent_tasks(bench)
    measure_postgres_jobs(bench)
