"""The rules. They are synchronous, do no I/O, and are handed the time.

Most take a `RunContext`: one run's state, its policy and the time. A rule admits by returning,
refuses by raising `Refusal`, and asks for what it lacks by raising a `Need`.
"""
