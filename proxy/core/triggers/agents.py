"""Each of a run's agents has its own counts. One agent's are in use, and the others' set aside."""

from msgspec import msgpack

from proxy.core.triggers.state import TriggerState

MAX_AGENTS = 8
_OWN = (
    *("count", "step_codes", "failures", "streaks", "failed_tools", "batch_steps", "nudges"),
    *("turns", "has_job", "failed_tests", "open_tasks", "was_sent_back"),
)


def switch_agent(state: TriggerState, agent: int) -> None:
    if state.agent and agent != state.agent:
        stored = state.other_agents.pop(agent, None)
        taken = msgpack.decode(stored, type=TriggerState) if stored else TriggerState()
        # Kept encoded, since the run's record is decoded for every call.
        own = TriggerState(**{name: getattr(state, name) for name in _OWN})
        state.other_agents[state.agent] = msgpack.encode(own)
        if len(state.other_agents) >= MAX_AGENTS:
            del state.other_agents[next(iter(state.other_agents))]
        for name in _OWN:
            setattr(state, name, getattr(taken, name))
    state.agent = agent
