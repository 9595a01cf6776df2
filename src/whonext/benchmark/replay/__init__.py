"""A benchmark of an app's log: a sample of each call site is sent again to cheaper agents, and gets a verdict."""
