"""Mayday, in seven types. These modules are internal: see docs/architecture.md.

A `Run` is one job of one agent. Each tool `Call` that it makes, in a model's reply or at an
endpoint, is admitted or refused. An admitted request holds a `Reservation` until its `Outcome`
is known. When a rule finds the run stuck or at risk it raises a `Signal`, and the run's writes
are refused until a `Decision`. A `Format` reads and writes one model API.
"""
