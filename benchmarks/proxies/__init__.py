"""What the gateway part needs: an upstream, the servers before it, and load. All of it stays on 127.0.0.1."""
