"""Loads the state in tests/data, which released versions wrote."""

import shutil

from .programs import SOURCE_DIRECTORY

DATA_DIRECTORY = SOURCE_DIRECTORY / "tests" / "data"


def load_released_state(env, version):
    if env.database_url:
        env.run_command(
            "psql", "-Xq", "-v", "ON_ERROR_STOP=1", env.database_url, "-f", DATA_DIRECTORY / f"schema-{version}.sql"
        )
    else:
        shutil.copytree(DATA_DIRECTORY / f"format-{version}", env.queue_directory)
    return env
