"""What is derived from the log. It alone owns the locks: others use `Journal` and its `Replica`.

The path of one score:

1. `feedback.py` appends a `Feedback` to the log, unless it is a duplicate.
2. `replica.py` applies it at once in this process. Other processes poll the log.
3. `labels.py` turns the episode and its feedback into labels.
4. `learned.py` passes them to the policy, and updates the aggregates and the rollouts.
5. `releases/controller.py` logs a promotion or rollback, if one is now due.
"""
