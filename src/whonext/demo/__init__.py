"""`whonext demo`: a shop's app calls the gateway, which cuts its bill. The models are small, and run for real."""

TASKS = 2100  # requests by default: enough to prove two sites, and to pay for that
