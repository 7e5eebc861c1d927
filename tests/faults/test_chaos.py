import chaos


def test_short_chaos_run_loses_no_entry(file_env):
    assert chaos.run_chaos_test(file_env, kill_count=300, seed=1).startswith("ok")
