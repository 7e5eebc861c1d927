"""Builds a history of queue q from which a cancel has been pruned."""


def prune_history(env):
    """Prunes all events so far."""
    config_path = env.write_config('[queues.q]\nkeep_history = "1ms"')
    env.run_ctq("cancel", "q", "--object", "absent")
    config_path.unlink()


def release_both_tickets(env):
    env.run_ctq("enqueue", "q", "--entries", "-", input="tester|first|t|b\ntester|second|t|c\n")
    env.run_ctq("dequeue", "q", "--", "cat")


def prune_cancel_before_successes(env):
    """The tickets `first` and `second` each keep a success. The pruned cancel is that of object `a` in `first`."""
    env.run_ctq("enqueue", "q", "t", "a", "--ticket", "first")
    env.run_ctq("cancel", "q", "--all")
    prune_history(env)
    release_both_tickets(env)
