"""`whonext demo`: a shop's app calls the gateway, which cuts its bill. The models are small, and run for real."""
