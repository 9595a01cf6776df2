"""The one loop: choose, log, and learn when feedback comes."""
