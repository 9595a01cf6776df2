"""What was spent, and what the baseline would have cost, by period, site, task type and agent.

Money is summed on pages that each cover a stretch of the log. `reports/books.py` adds up the pages that a filter
admits, and reads the log only where a time cuts through one.
"""
