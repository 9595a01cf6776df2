"""Running one task: in one call, as a chat, or a step at a time. Start with `runner.py`.

A loop is one episode in which an agent replies several times. `availability.py` keeps that agent available, and
`policies/bayesian/loop_planner.py` plans it.

A run is many episodes with one score. `runs.py` places each task in its run, `trouble.py` detects a stuck agent, and
`policies/bayesian/handovers.py` decides whether to hand over. `learning/aggregates/runs.py` rebuilds each run from the
log, so any worker can continue it.

`spans.py` opens a task's spans through `runtime/tracing.py`, which imports OpenTelemetry only once a provider is set.
"""
