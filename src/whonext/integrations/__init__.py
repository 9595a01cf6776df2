"""whonext inside other frameworks. Each needs its own extra."""
