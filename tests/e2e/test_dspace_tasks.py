"""DSpace tasks, run by a mock launcher (support/dspace.py) that prints the lines that DSpace's source prints."""

import pytest
from support.dspace import read_runs, write_dspace_config, write_repository
from support.marks import needs_root
from support.programs import wait_until

UUID = "c1fcfb86-364a-512c-84bf-24cedf821a33"


def read_outcomes(env):
    return {(event["object"], event["task"]): event["outcome"] for event in env.get_records("log", "q")}


def test_single_launch_records_outcome_for_each_entry(env):
    write_dspace_config(env)
    expected = {
        "ok/AB-3": "success",
        "fail/1": "fail",
        "skip/1": "skip",
        "error/1": "error",
        "unset/1": "skip",
        "silent/1": "error",
    }
    env.enqueue_objects(*expected, task="vscan")
    env.run_worker("q", exit_code=1)
    assert read_outcomes(env) == {(name, "vscan"): outcome for name, outcome in expected.items()}
    assert "virus in 'scan'\nscan.tif" in env.get_records("failed", "q", "--object", "fail/1")[0]["output"]
    assert len(env.read_trace()) == 1
    assert env.get_pending() == ["error/1", "silent/1"]
    assert list((env.queue_directory / ".ctq/scratch").iterdir()) == []


def test_task_list_continues_after_failure_with_new_scratch_queue(file_env):
    write_dspace_config(file_env)
    file_env.enqueue_objects("ok/1", "ok/2", "fail/1", task="vscan,transmitaip")
    file_env.enqueue_objects("ok/1", task="absent")
    file_env.run_worker("q", exit_code=1)
    assert ("fail/1", "transmitaip") in read_outcomes(file_env)
    assert read_outcomes(file_env)["ok/2", "transmitaip"] == "success"
    assert "unknown task" in file_env.get_records("failed", "q", "--task", "absent")[0]["reason"]
    assert len(set(file_env.read_trace())) == len(file_env.read_trace()) >= 3


@pytest.mark.parametrize("name", ["crash/1", "hang/1"])
def test_crash_counts_attempt_only_for_entry_that_ran_alone(file_env, name):
    write_dspace_config(file_env, 'attempts = 1\ntimeout = "3s"')
    file_env.enqueue_objects("ok/1", name, "ok/2", "ok/3")
    file_env.run_worker("q", exit_code=1)
    assert [event["object"] for event in file_env.get_records("failed", "q")] == [name]
    assert [event["attempt"] for event in file_env.get_records("log", "q")] == [1] * 4
    assert len(file_env.read_trace()) <= 5


def test_dspace_that_starts_no_entry_is_unavailable(file_env):
    write_dspace_config(file_env, eperson="nobody@example.org")
    file_env.enqueue_objects("ok/1")
    assert "EPerson not found" in file_env.run_worker("q", "--attempts", 1, exit_code=69).stderr
    write_dspace_config(file_env)
    file_env.run_worker("q", "--attempts", 1)
    assert read_outcomes(file_env) == {("ok/1", "t"): "success"}


def test_dspace_without_status_lines_gives_unconfirmed_outcome(file_env):
    file_env.variables["DSPACE_VERSION"] = "6"
    write_dspace_config(file_env, "status_lines = false")
    file_env.enqueue_objects("fail/1")
    file_env.run_worker("q")
    assert read_outcomes(file_env) == {("fail/1", "t"): "unconfirmed"}


def test_scratch_queue_of_killed_worker_is_removed_after_dspace_exits(file_env):
    file_env.write_script("trace started; wait_for_file go", "launcher")
    file_env.write_config('[dspace]\ncommand = ["../../launcher"]\neperson = "admin@example.org"')
    file_env.enqueue_objects("ok/1")
    worker = file_env.start_process("ctq-worker", "q")
    wait_until(file_env.read_trace)
    worker.kill()
    write_dspace_config(file_env)
    file_env.enqueue_objects("ok/2", queue="r")
    assert "slots of dspace" in file_env.run_worker("r", exit_code=75).stderr
    write_dspace_config(file_env, "max_parallel = 2")
    file_env.run_worker("r")
    assert len(list((file_env.queue_directory / ".ctq/scratch").iterdir())) == 1
    file_env.create_flag_file("go")
    file_env.run_worker("q")
    assert list((file_env.queue_directory / ".ctq/scratch").iterdir()) == []


@needs_root
def test_root_starts_dspace_as_directory_owner_with_group_umask(file_env):
    file_env.write_script('echo "Curating id: a"; trace "$(id -u) $(id -G) $USER $(umask)"')
    file_env.write_config('[dspace]\ncommand = ["../../task"]\neperson = "admin@example.org"\nstatus_lines = false')
    file_env.enqueue_objects("a")
    file_env.run_command("sh", "-c", "chmod 770 queues; chown -R 65534:65534 .")
    file_env.run_worker("q", umask=0o077)
    assert set(file_env.read_trace()) == {"65534 65534 nobody 0007"}


def get_failed_objects(env):
    return sorted(event["object"] for event in env.get_records("failed", "q"))


def test_failure_persists_when_remaining_tasks_succeed_later(env):
    write_dspace_config(env, f'[tasks.last]\ncommand = ["{env.write_script("[ -e go ] || exit 75")}"]')
    env.enqueue_objects("fail/1", task="vscan,last")
    env.run_worker("q", exit_code=1)
    env.create_flag_file("go")
    env.run_worker("q", "--now")
    assert read_outcomes(env)["fail/1", "last"] == "success"
    assert not env.get_pending()
    assert get_failed_objects(env) == ["fail/1"]


@pytest.mark.parametrize(
    "task, extra_config, max_runs", [("transmitaip", "", 1), ("t", "[tasks.t]\nneeds_commit = false", 1), ("t", "", 2)]
)
def test_exceptions_cause_bounded_reruns_of_other_entries(file_env, task, extra_config, max_runs):
    write_dspace_config(file_env, "attempts = 1\n" + extra_config)
    crashing_objects = [f"crash/{n}" for n in range(4)]
    file_env.enqueue_objects(*(f"ok/{n}" for n in range(60)), *crashing_objects, task=task)
    file_env.run_worker("q", exit_code=1)
    assert get_failed_objects(file_env) == crashing_objects
    assert not file_env.get_pending()
    assert max(read_runs(file_env).count(f"{task} ok/{n}") for n in range(60)) <= max_runs


@pytest.mark.parametrize("failing_objects", [[], ["nocommit/1"]])
def test_batch_shrinks_after_out_of_memory_or_commit_failure(env, failing_objects):
    write_dspace_config(env, "attempts = 1")
    env.variables["DSPACE_DIES_AFTER"] = "-1" if failing_objects else "50"
    env.enqueue_objects(*failing_objects, *(f"ok/{n}" for n in range(199)))
    env.run_worker("q", exit_code=len(failing_objects))
    assert get_failed_objects(env) == failing_objects
    assert not env.get_pending()
    assert len(read_runs(env)) <= 4 * 200
    assert len(env.read_trace()) <= 20


def test_outage_causes_bounded_launches_and_loses_no_entry(env):
    write_dspace_config(env)
    env.variables["DSPACE_OUTAGE"] = "1"
    env.enqueue_objects(*(f"ok/{n}" for n in range(100)))
    assert "finished no entry" in env.run_worker("q", exit_code=69).stderr
    assert len(env.get_pending()) == 100
    assert len(env.read_trace()) <= 40


def test_launch_failure_is_recorded_in_history(file_env):
    write_dspace_config(file_env, eperson="nobody@example.org")
    file_env.enqueue_objects("ok/1")
    file_env.run_worker("q", exit_code=69)
    assert "EPerson not found" in file_env.get_records("log", "q")[0]["output"]


def test_unknown_task_fails_without_status_lines(file_env):
    write_dspace_config(file_env, "status_lines = false")
    file_env.variables["DSPACE_VERSION"] = "6"
    file_env.enqueue_objects("ok/1", "ok/2", task="absent")
    file_env.run_worker("q", exit_code=1)
    assert get_failed_objects(file_env) == ["ok/1", "ok/2"]


def test_dspace_task_accepts_arguments_and_rejects_exit_codes(file_env):
    write_dspace_config(file_env, '[tasks.t]\ndspace_arguments = ["-p", "a=b"]')
    file_env.enqueue_objects("ok/1")
    file_env.run_worker("q")
    assert file_env.read_trace()[0].endswith(" -p a=b")
    write_dspace_config(file_env, "[tasks.t]\nfail_codes = [1]")
    assert "fail_codes" in file_env.run_worker("q", exit_code=78).stderr


def test_barrier_is_held_while_dspace_outlives_launcher(file_env):
    """Simulates `docker exec`: the launcher only requests that another process start DSpace."""
    file_env.write_script("wait_for_file end", "jvm")
    daemon = file_env.start_process(file_env.write_script('wait_for_file asked; exec ./jvm "$(cat asked)"', "daemon"))
    file_env.write_script('echo "$3" > draft; mv draft asked; echo "Curating id: a"; trace started; wait_for_file end')
    file_env.write_config(
        '[dspace]\ncommand = ["../../task"]\neperson = "a@example.org"\ntimeout = "2s"\nbackoff = "0"'
    )
    file_env.enqueue_objects("a")
    file_env.run_worker("q", exit_code=None)
    assert file_env.read_trace() == ["started"]
    assert file_env.get_status()["barred"] == 1
    file_env.create_flag_file("end")
    daemon.wait()
    wait_until(lambda: file_env.get_status()["barred"] == 0)


@needs_root
def test_file_unwritable_by_dspace_is_reported_and_repaired(file_env):
    file_env.enqueue_objects("a")
    file_env.run_command("chown", "-R", "65534:65534", "queues")
    file_env.write_queue_files(queue1="")
    assert "cannot write to" in file_env.run_ctq("status", "--check", exit_code=1).stdout
    file_env.run_ctq("release", "q", "--stuck")
    file_env.run_ctq("status", "--check")
    assert (file_env.queue_directory / "q/queue1").stat().st_uid == 65534


def test_objects_with_identical_java_output_get_separate_statuses(file_env):
    file_env.write_script(
        """cut -d'|' -f4 "$CTQ_DIR/$3/queue0" | tr '\\200-\\377' '?' | while read -r id; do
            echo "Curating id: $id"; echo "Curation task: t performed on: $id with status: 0"; done"""
    )
    file_env.write_config('[dspace]\ncommand = ["../../task"]\neperson = "admin@example.org"')
    file_env.enqueue_objects("1/\udce8", "1/\udce9", "1/2")
    file_env.run_worker("q")
    assert not file_env.get_pending()


def test_console_appender_repeats_no_committed_work(file_env):
    write_dspace_config(file_env)
    file_env.variables["DSPACE_LOGS_TO_CONSOLE"] = "1"
    file_env.enqueue_objects("ok/1", "fail/1")
    file_env.run_worker("q", exit_code=1)
    assert sorted(event["outcome"] for event in file_env.get_records("log", "q")) == ["fail", "success"]
    assert len(file_env.read_trace()) == 1


def test_unloadable_task_does_not_starve_other_tasks(file_env):
    write_dspace_config(file_env)
    file_env.enqueue_objects(*(f"ok/{n}" for n in range(50)), task="broken")
    file_env.enqueue_objects("ok/99", task="transmitaip")
    assert "Cannot load plugin class" in file_env.run_worker("q", exit_code=69).stderr
    assert read_runs(file_env) == ["transmitaip ok/99"]


def test_twelve_unreadable_objects_among_twenty_are_no_outage(file_env):
    write_dspace_config(file_env, "attempts = 1\nbatch = 1")
    file_env.enqueue_objects(*(f"crash/{n}" for n in range(12)), *(f"ok/{n}" for n in range(8)))
    file_env.run_worker("q", exit_code=1)
    assert len(get_failed_objects(file_env)) == 12
    assert not file_env.get_pending()


def test_result_for_uuid_counts_for_handle(env):
    write_dspace_config(env)
    write_repository(env, handles={UUID: "9/1"}, conditions={"9/1": "fail"})
    env.enqueue_objects(UUID, task="vscan")
    env.run_worker("q", exit_code=1)
    (event,) = env.get_records("log", "q", "--object", "9/1")
    assert (event["outcome"], event["parent_object"]) == ("fail", UUID)
    assert get_failed_objects(env) == [UUID]
    report = env.run_ctq("report", "q", "--task", "vscan", "--objects", "-", "--within", "1d", "--csv", input="9/1\n")
    assert '"9/1","failed"' in report.stdout


def test_report_of_dspace_6_is_recorded(file_env):
    write_dspace_config(file_env, 'status_lines = false\n[tasks.t]\ndspace_arguments = ["-r", "-"]')
    file_env.variables["DSPACE_VERSION"] = "6"
    file_env.enqueue_objects("fail/1", "ok/1")
    file_env.run_worker("q")
    assert {event["object"]: event["output"] for event in file_env.get_records("log", "q")} == {
        "fail/1": "report for fail/1: virus in 'scan'\nscan.tif\n",
        "ok/1": "report for ok/1: as asked\n",
    }


def test_dspace_environment_is_merged_with_that_of_task(file_env):
    write_dspace_config(
        file_env,
        'env = { JAVA_OPTS = "-Xmx1g" }\n[tasks.b]\nenv = { LANG = "C" }\n[tasks.c]\nenv = { JAVA_OPTS = "-Xmx4g" }',
    )
    file_env.enqueue_objects("ok/1", task="a,b,c")
    file_env.run_worker("q")
    assert read_runs(file_env, "java_options") == ["-Xmx1g", "-Xmx1g", "-Xmx4g"]


def test_restores_run_in_queue_order(env):
    write_dspace_config(env, "max_parallel = 3")
    objects = [f"ok/{n}" for n in range(6)]
    env.enqueue_objects(*objects, task="restoresinglefromaip")
    env.run_worker("q", "-j", 3)
    assert read_runs(env) == [f"restoresinglefromaip {name}" for name in objects]


def test_keep_order_can_be_disabled(file_env):
    write_dspace_config(file_env, "[tasks.replacewithaip]\nkeep_order = false")
    file_env.enqueue_objects("ok/1", "ok/2", task="replacewithaip")
    file_env.run_worker("q")
    assert len(file_env.read_trace()) == 1


@pytest.mark.parametrize(
    "name, condition, expected_advice",
    [(UUID, "silent", "bitstream"), ("9/1", "silent", "status_lines"), ("all", "missing", "site's handle")],
)
def test_advice_fits_object(file_env, name, condition, expected_advice):
    write_dspace_config(file_env, "attempts = 1")
    write_repository(file_env, conditions={name: condition})
    file_env.enqueue_objects(name)
    file_env.run_worker("q", exit_code=1)
    reason = file_env.get_records("failed", "q")[0]["reason"]
    all_advice = ["bitstream", "status_lines", "site's handle", "take UUIDs"]
    assert [advice for advice in all_advice if advice in reason] == [expected_advice]


def test_dspace_with_database_queue_is_recognized(file_env):
    write_dspace_config(file_env)
    file_env.variables["DSPACE_HAS_DATABASE_QUEUE"] = "1"
    file_env.enqueue_objects("ok/1")
    assert "org.dspace.curate.FileTaskQueue" in file_env.run_worker("q", exit_code=69).stderr
    assert file_env.get_pending() == ["ok/1"]
