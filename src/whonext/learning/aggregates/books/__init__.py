"""What was spent, and what the baseline would have cost, by period, site, task type and agent."""
