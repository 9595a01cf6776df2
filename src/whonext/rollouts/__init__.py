"""Deciding who has earned traffic, as a fold of the log with no I/O. Start at `states.py`.

A rollout is keyed by its site, its baseline and its mode, and under shadowing by its settings too
(`setup.py`). `states.py` has its states, every transition, and each cause for which it may wait.

```text
              promote              promote              widen (split only)
  SHADOWING ──────────► TESTING ──────────► FULL ◄────────────────────────► WIDENED
   │     ▲               │   ▲               │ │                    settle
   └─────┤               │   └───────────────┘ │     widen: corrected ratings
 propose └───────────────┴─────────────────────┘     widen: drift; propose: given up

  Any state ── rollback ──► ROLLED BACK ── resume ──► a new trial
```

A split rollout begins in TESTING, and a paired one in SHADOWING. `rollout.py` applies the log to one rollout,
and asks its `Evidence` what change is due. `split.py` compares the two arms of live traffic
(`live/`), and `paired/` compares replies to the same tasks.
"""
