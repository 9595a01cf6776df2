"""Evidence from the same tasks: a plan and the baseline both answer, and their replies are compared."""
