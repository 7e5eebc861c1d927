"""Counts the messages of a command, including those that open and close its connection. bench/ measures the time."""

from contextlib import closing

import pytest
from support.proxy import PostgresProxy


@pytest.fixture
def count_messages(postgres_env, postgres):
    def run_through_proxy(*arguments):
        postgres_env.run_ctq("--database", proxy.url, *arguments)
        return proxy.take_message_count()

    postgres_env.write_config('[tasks.t]\ncommand = ["true"]')
    with closing(PostgresProxy(postgres)) as proxy:
        yield run_through_proxy


def test_enqueue_dequeue_and_release_send_few_messages(postgres_env, count_messages):
    for name in "abcdefghijkla":
        postgres_env.enqueue_objects(name)
    assert count_messages("enqueue", "q", "t", "z") <= 5
    assert count_messages("dequeue", "q", "--ticket", 1) <= 12
    assert count_messages("release", "q", 1, "--remove") <= 12
    assert postgres_env.get_pending() == []


def test_status_and_show_of_fifty_queues_send_few_messages(postgres_env, count_messages):
    for number in range(50):
        postgres_env.enqueue_objects("a", "b", queue=f"q{number}")
    postgres_env.run_worker("q1", "q2")
    postgres_env.run_ctq("enqueue", "q3", "t", "c", "--delay", "1h")
    postgres_env.run_ctq("dequeue", "q4", "--ticket", 1)
    assert count_messages("status") <= 20
    assert count_messages("show", "a") <= 20
    assert postgres_env.get_records("status")[0]["pending"] == 2
