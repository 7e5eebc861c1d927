"""The programs give the reference model's answers for fixed seeds. `scripts/model-test` runs more seeds."""

import driver
import operations as ops
import pytest
from support.programs import IS_SANITIZED


@pytest.mark.parametrize("seed", range(1, 3 if IS_SANITIZED else 13))
def test_file_store_agrees_with_model(seed):
    if description := driver.run_seed(seed, None):
        pytest.fail(description)


@pytest.mark.parametrize("seed", range(1, 2 if IS_SANITIZED else 4))
def test_postgres_store_agrees_with_model(postgres, seed):
    if description := driver.run_seed(seed, postgres):
        pytest.fail(description)


class MisconfiguredDriver(driver.Driver):
    """Does not tell ctq which tasks are destructive, so that it drops requests as duplicates that must run."""

    def format_task_effects(self, task):
        return ""


def test_mismatch_is_found_and_shrunk():
    first_copy = ops.Enqueue("main", "copy", "t1", ("a",))
    removal = ops.Enqueue("main", "remove", "t2", ("a",))
    second_copy = ops.Enqueue("main", "copy", "t3", ("a",))
    operations = (first_copy, ops.Wait("main"), removal, second_copy, ops.Dequeue("main", limit=3), ops.Undo("main"))
    shrunk_operations, mismatch = driver.find_counterexample(operations, None, MisconfiguredDriver)
    assert mismatch.subject == "dequeue"
    assert shrunk_operations == (first_copy, removal, second_copy, ops.Dequeue("main"))
