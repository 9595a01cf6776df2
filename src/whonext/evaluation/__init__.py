"""Measuring policies on recorded outcomes, with no model calls."""
