"""The HTTP side: an OpenAI-compatible gateway in front of a team. `app.py` lists the routes."""
