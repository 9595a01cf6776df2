"""Live traffic in two arms: what a split rollout is proven on, and what every rollout is watched by."""
