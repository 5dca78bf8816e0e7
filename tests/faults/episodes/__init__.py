"""What agents and reviewers do. Each episode is one run, and holds its outcome to a promise.

A check follows from what had been acknowledged when a request was made. Only two things go by
time: what a failover may lose, and how long a lost client may keep its reservation.
"""

from tests.faults.episodes import budgets, lost_clients, steering, stops, writes

EPISODES = (
    *(writes.unlucky_write,) * 4,
    writes.unlucky_mcp_write,
    writes.new_key_each_time,
    writes.another_run_reads,
    writes.unread_answer,
    writes.impatient_write,
    stops.paused_run,
    stops.gated_write,
    stops.held_reply,
    budgets.spender,
    budgets.caller,
    budgets.broken_turn,
    lost_clients.abandoned_call,
    steering.slow_approval,
    steering.correction,
    steering.told_run,
    steering.nudged_run,
)
