"""Every release must read format 1 state without loss. Never change these bytes."""

from support.programs import parse_objects

FORMAT_1 = {
    ".ctq/format": "ctq format 1\n",
    ".ctq/barriers": "enter\t2575225330613319517\tctq barrier\tana@archive, pid 26865\t"
    "1798914183550\t0\t0\t0\tk\\n\tba2cda54\n",
    "q/.ctq/format": "ctq format 1\n",
    "q/.ctq/failed": "1798914183427\tu|1|a|bad\ta\terror\tfailed\t1\t968\t\texit 1\tno\\n\t8a405795\n",
    "q/.ctq/journal": "held   \n"
    "ticket\t0\t7\tctq dequeue\tana@archive, pid 26874\t1798914183542\t0\t0\t0\t1f1e06b6\n"
    "cut\t0\t44\taa4795e9\n"
    "file\t0\t44\t3578179830775641416\t3\t3\t0\t848b0172\n"
    "offered\t0\t0,1\t5de7d419\n"
    "progress\t0\t1\t1\t0\t4674870986377\t0\t0\t\t0,1\te3f59bdc\n"
    "progress\t0\t1\t0\t0\t4620373428449\t0\t0\t\t1,1\t13d987fe\n",
    "q/.ctq/pause": "4503599627370496\tcaeddd88\n",
    "q/.ctq/rejected": "nonsense\n",
    "q/lock0": "ctq reader\n",
    "q/queue0": "u|1|a,b|later\nu|1|a|delivered\nu|1|a|waiting\n",
    "q/queue1": "ana|2|a|new\n",
}


def test_format_1_state_is_preserved(file_env):
    for name, text in FORMAT_1.items():
        file_env.write_file(f"queues/{name}", text)
    status = file_env.get_status()
    assert [status[key] for key in ("pending", "retrying", "failed", "rejected", "paused")] == [4, 2, 1, 1, True]
    assert status["ticket"]["number"] == 7
    file_env.run_ctq("barrier", "enter", "k", exit_code=75)
    assert file_env.run_ctq("release", "q", 7, "--remove").stderr == ""
    file_env.run_ctq("resume", "q")
    file_env.run_ctq("retry", "q")
    assert file_env.get_status()["retrying"] == 1
    assert parse_objects(file_env.run_ctq("dequeue", "q").stdout) == ["delivered", "waiting", "new", "bad"]
