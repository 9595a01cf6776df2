"""A shop's support app with eight prompts, which knows of whonext only its base URL."""
