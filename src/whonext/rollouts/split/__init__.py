"""Evidence from split traffic: each task goes to one arm, and the arms are compared."""
