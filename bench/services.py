"""Benchmarks of the worker over ssh and on PostgreSQL, against temporary local servers."""

import json
import os
import shlex
import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from inputs import make_fill_command, generate_input
from support.servers import PostgresServer, SshServer
from timing import Benchmark, Measurement, BenchmarkCase, print_row

DROP_SCHEMA = "psql -q \"$URL\" -c 'set client_min_messages = error; drop schema if exists ctq cascade'"


@contextmanager
def start_ssh_server(bench: Benchmark) -> Iterator[SshServer]:
    """Starts sshd, and writes ssh.toml, which runs the benchmark task on it."""
    with closing(SshServer("node", bench.directory)) as sshd:
        task = '[tasks.transmitaip]\ncommand = ["/bin/true", "{object}"]\nservers = ["node"]\n'
        Path("ssh.toml").write_text(sshd.format_config(slots=2) + task)
        yield sshd


@contextmanager
def start_database(bench: Benchmark) -> Iterator[PostgresServer]:
    """Starts PostgreSQL with default settings, and puts its URL in pg.toml and $URL."""
    with closing(PostgresServer()) as postgres:
        bench.env["URL"] = postgres.url
        Path("pg.toml").write_text(f'database = "{postgres.url}"')
        yield postgres


def measure_ssh(bench: Benchmark) -> None:
    bench.run_shell("seq 200 > objects")
    with start_ssh_server(bench) as sshd:
        login = shlex.quote(f"2/ssh {' '.join(sshd.options)} curator@127.0.0.1")
        ctq_result, parallel_result = bench.run_interleaved(
            3,
            BenchmarkCase(
                "ctq-worker -c ssh.toml q -j2",
                f"{make_fill_command(os.devnull)}; ctq enqueue q transmitaip --objects objects",
            ),
            BenchmarkCase(f"parallel --will-cite --controlmaster --sshlogin {login} /bin/true", input="objects"),
        )
    bench.print_comparison_header()
    bench.compare_results("200 short tasks on 2 slots", ctq_result, "`parallel --controlmaster`", parallel_result, 2)


def measure_postgres(bench: Benchmark) -> None:
    bench.print_comparison_header()
    with start_database(bench) as server:
        entry_count, transaction_count = 200_000, 10_000
        Path("claim.sql").write_text(
            "delete from jobs "
            "where id = (select id from jobs order by id limit 1 for update skip locked) returning line;"
        )
        setup_sql = (
            "drop table if exists jobs; create table jobs (id bigserial primary key, line text); "
            "insert into jobs (line) "
            f"select 'curator@example.org|1700000000000|transmitaip|10673/' || n "
            f"from generate_series(1, {entry_count}) n"
        )
        for client_count in (1, 2):
            worker_command = f"ctq-worker -c pg.toml q -j{2 // client_count} --batch 1000 -- /bin/true"
            ctq_result, pgbench_result = bench.run_interleaved(
                3,
                BenchmarkCase(
                    f"sh -c 'seq {client_count} | xargs -P2 -I@ {worker_command}'",
                    f"{DROP_SCHEMA}; "
                    f"ctq -c pg.toml enqueue q --entries {generate_input(bench, entry_count, 'all unique')}",
                ),
                BenchmarkCase(
                    f"{server.bin}/pgbench -n -M prepared -c {client_count} -t {transaction_count // client_count} "
                    f"-f claim.sql {server.url}",
                    f'psql -q "$URL" -c "{setup_sql}" -c \'vacuum analyze jobs\' 2>/dev/null',
                ),
            )
            bench.compare_results(
                f"1,000 entries in batches, {client_count} at work",
                Measurement(ctq_result.seconds * 1000 / entry_count),
                f"`pgbench -c {client_count}`",
                Measurement(pgbench_result.seconds * 1000 / transaction_count),
                10,
            )

        enqueue_arguments = f"enqueue q --entries {generate_input(bench, 5000, 'all unique')}"
        ctq_result, file_result = bench.run_interleaved(
            5,
            BenchmarkCase(
                "ctq-worker -c pg.toml q -j2 -- /bin/true", f"{DROP_SCHEMA}; ctq -c pg.toml {enqueue_arguments}"
            ),
            BenchmarkCase("ctq-worker q -j2 -- /bin/true", f"{make_fill_command(os.devnull)}; ctq {enqueue_arguments}"),
        )
        bench.compare_results("A process for each of 5,000 entries", ctq_result, "the file store", file_result, 0.8)


def measure_graphile(bench: Benchmark) -> None:
    """$GRAPHILE_WORKER is a directory in which `npm install graphile-worker@0.18` was run, with Node.js 26."""
    bench.print_comparison_header()
    if "GRAPHILE_WORKER" not in os.environ:
        return print_row("Skipped, as `GRAPHILE_WORKER` is not set")
    bench.env["GRAPHILE_WORKER"] = directory = os.environ["GRAPHILE_WORKER"]
    entry_count = 500_000
    # Graphile Worker's jobs are generated in the server, while ctq reads, validates and sends its lines.
    Path("add.sql").write_text(
        "select count(*) from graphile_worker.add_jobs(array("
        "select ('transmitaip', json_build_object('object', '10673/' || n), "
        f"null, null, null, null, null, null)::graphile_worker.job_spec from generate_series(1, {entry_count}) n))"
    )
    with start_database(bench) as server:
        reset_command = (
            'psql -q "$URL" -c "drop schema if exists graphile_worker cascade" 2>/dev/null; '
            f'{directory}/node_modules/.bin/graphile-worker -c "$URL" --schema-only'
        )
        checkpoint_command = 'psql -q "$URL" -c "vacuum analyze" -c checkpoint'
        format_parallel_command = "sh -c 'seq 2 | xargs -P2 -I@ {}'".format
        enqueue_result, drain_result, baseline_enqueue, baseline_drain = bench.run_interleaved(
            3,
            BenchmarkCase(
                f"ctq -c pg.toml enqueue q --entries {generate_input(bench, entry_count, 'all unique')}",
                f"{DROP_SCHEMA}; ctq -c pg.toml enqueue q t --objects /dev/null; {checkpoint_command}",
            ),
            BenchmarkCase(
                format_parallel_command("ctq-worker -c pg.toml q -j1 --batch 1000 -- /bin/true"), checkpoint_command
            ),
            BenchmarkCase(
                f"psql -Xq {server.url} -f add.sql",
                f'test -z "$(ctq -c pg.toml peek q)"; {reset_command}; {checkpoint_command}',
            ),
            BenchmarkCase(
                format_parallel_command(f"node {Path(__file__).with_name('graphile.mjs')}"), checkpoint_command
            ),
        )
        # A process that stops may return its last few jobs unfinished.
        assert int(server.run_sql("select count(*) from graphile_worker.jobs")) < entry_count / 200
    bench.compare_results("Enqueue 500,000", enqueue_result, "Graphile Worker's `add_jobs`", baseline_enqueue, 8)
    bench.compare_results("Drain them with two processes", drain_result, "Graphile Worker", baseline_drain, 4)


def measure_claims(bench: Benchmark) -> None:
    worker_command = "ctq-worker -c pg.toml q -j2 --max-time 10s -- /bin/true"

    def count_finished() -> int:
        events = bench.run_shell("ctq -c pg.toml log q --json").splitlines()
        assert all(json.loads(event)["outcome"] == "success" for event in events)
        return len(events)

    def measure_seconds_per_entry() -> float:
        """Runs a worker for 10 s, and returns the time per finished entry, including claims and the first scan."""
        initial_count = count_finished()
        measurement = bench.measure_once(BenchmarkCase(worker_command, ":"))
        return measurement.seconds / (count_finished() - initial_count)

    def measure_per_thousand(generator_command: str) -> Measurement:
        bench.run_shell(
            f'{DROP_SCHEMA}; {generator_command} | ctq -c pg.toml enqueue q --entries -; psql -q "$URL" -c checkpoint'
        )
        return Measurement(1000 * statistics.median(measure_seconds_per_entry() for _ in range(3)))

    bench.print_comparison_header()
    single_object_generator = (
        "(yes $'u|1|transmitaip|one\\nu|1|removeaip|one' | head -n 9900000; seq -f 'u|1|t|%.0f' 100000)"
    )
    with start_database(bench):
        # As a fence, removeaip would block all later entries.
        bench.run_shell("printf '\\n[tasks.removeaip]\\naffects_others = false\\n' >> pg.toml")
        small_queue_result = measure_per_thousand("seq -f 'u|1|t|%.0f' 100000")
        for name, generator_command in (
            ("all unique", "seq -f 'u|1|t|%.0f' 10000000"),
            ("99% for one object", single_object_generator),
        ):
            bench.compare_results(
                f"1,000 entries of 10M, {name}",
                measure_per_thousand(generator_command),
                "of 100,000",
                small_queue_result,
                0.9,
            )
            memory = bench.measure_memory(BenchmarkCase(worker_command))
            bench.check_limit("The worker's memory", memory, "MB", 200)
