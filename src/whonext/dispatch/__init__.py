"""Getting a task to agents and a reply back: in one call, as a chat, or a step at a time."""
