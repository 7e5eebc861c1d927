import os
import shutil
import signal
import zlib

import pytest
from support.programs import TestEnvironment
from support.servers import PostgresServer, SshServer, create_temp_directory


def pytest_collection_modifyitems(items):
    """With CTQ_TEST_STRIDE=N, keeps about every Nth test. Its name decides, so a new test displaces no other."""
    stride = int(os.environ.get("CTQ_TEST_STRIDE", 1))
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % stride == 0]


@pytest.fixture(autouse=True)
def hang_timeout():
    """Fails a test that exceeds the timeout, so that its fixtures are still torn down."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(900)
    yield
    signal.alarm(0)


@pytest.fixture
def home():
    directory = create_temp_directory()
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(scope="session")
def postgres_server():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def postgres(postgres_server):
    """The running PostgreSQL server, without a ctq schema."""
    if postgres_server.process.poll() is not None:
        postgres_server.start()
    postgres_server.run_sql("drop schema if exists ctq cascade")
    return postgres_server


@pytest.fixture
def file_env(home):
    env = TestEnvironment(home)
    yield env
    env.close()


@pytest.fixture
def postgres_env(home, postgres):
    env = TestEnvironment(home, postgres.url)
    yield env
    env.close()


@pytest.fixture(params=["file_env", "postgres_env"])
def env(request):
    """Runs the test once for each store."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["file_env", "postgres_env", "server"])
def persistent_env(request):
    """Runs the test on each store, and on the file store with the task of `configure_task` on an ssh server."""
    env = request.getfixturevalue("postgres_env" if request.param == "postgres_env" else "file_env")
    env.write_file("trace", "").chmod(0o666)
    server = SshServer("node", env.home) if request.param == "server" else None
    if server:
        env.server_settings = f'servers = ["node"]\n{server.format_config(slots=2)}'
    yield env
    if server:
        server.close()
