"""Records, goals, protocols and errors. Nothing here does I/O."""
