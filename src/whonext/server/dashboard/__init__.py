"""The dashboard: its page, the routes behind it, and the same views as one file."""
