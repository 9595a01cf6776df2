"""The report that a team's Overview, its status and its HTML page all lead with."""
