"""Evidence from the same tasks: a plan and the baseline both answer, and their replies are compared.

1. `sampling.py` says which calls a served task is worth: a panel's, a plan's, or the drift check's. `choosing.py` picks
   a plan from the panel's replies. `execution/shadow_calls.py` makes the calls and logs them, with
   `scoring/faults.py`'s verdict on each reply.
2. `evidence.py` takes that entry from the log. `pairs.py` turns it into a pair, and `proof.py` keeps the plan's pairs
   in order. A later score replaces its pair in place. A tool loop's draw is logged, so that any process can shadow its
   rounds, and `loops.py` gathers those into one pair.
3. `margins.py` has the tests, which are worked out afresh from those pairs. Nothing else can give a plan traffic.
4. `changes.py` turns their finding into the change that is due, and `releases/controller.py` logs it. The release lists
   the segments that the plan may serve.
5. `releases/variants.py` gives a task to the plan only if `Paired.serves` allows it. It is asked again at each round
   of a tool loop that the plan began.

`needs.py`, `futility.py`, `drift.py` and `costs.py` can only hold a promotion up, stop spending or take traffic back.
"""
