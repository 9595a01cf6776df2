"""Finding the call site of a request from its template. Nothing here does I/O.

1. `sketch.py` reads a request as digests of its sentences. `registry.py` matches that with the logged
   templates.
2. Each process keeps its latest sketches in pools (`pool.py`). When a piece recurs, `templates.py` looks
   there for a new template. That search is rationed, so its cost for each request is bounded.
3. `finder.py` tells a new site from an edit. It is logged in a transaction, so workers agree.
   `variants.py` marks requests that may be another prompt after all.
4. `execution/sites.py` works out the site's baseline, agents and settings. Each episode is logged with its site, so a
   replay never guesses.
"""
