"""Every measured figure in docs/benchmarks.md. Run `python -m benchmarks --help`.

The folder DATA holds the public sets, each with a SOURCE.md that gives its credit:

- `routing/NAME/outcomes.jsonl.gz`, as `whonext replay` reads it.
- `tools/NAME/tools.json`, and `tasks.jsonl.gz` with `query`, `chain` and `split`.
- `sites/chatdev/requests.jsonl.gz`, with `site` and `messages`.
- `pairs/wmt23-mqm/pairs.jsonl.gz`, with `id`, `subset`, `text`, `baseline` and `candidate`. The last two each have
  `model`, `text`, people's `score`, and the judge's under `judged`.
"""
