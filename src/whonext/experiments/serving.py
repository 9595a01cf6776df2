"""How to put an experiment's policy to work, behind a baseline from which it must earn its traffic."""

from __future__ import annotations

import json
from pathlib import Path


def advice(weights: Path, baseline: str, answer_value: float, max_steps: int) -> dict[str, str]:
    path, agent = (json.dumps(text, ensure_ascii=False) for text in (str(weights), baseline))
    rest = {"baseline": agent, "answer_value": repr(float(f"{answer_value:.4g}")), "max_steps": str(max_steps)}
    toml = [f'policy = {{ name = "neural", weights = {path} }}', *(f"{key} = {value}" for key, value in rest.items())]
    arguments = ", ".join(f"{key}={value}" for key, value in rest.items())
    return {
        "weights": str(weights),
        "how": (
            "Serve it behind a baseline, so that it gets traffic only as live scores support it. The baseline here is "
            "the agent whose reply the supervisor returned most; a function that names agents for a task also serves. "
            "Keep the team's compare and check."
        ),
        "toml": "\n".join(toml),
        "python": f"from whonext.policies import Neural\nteam = Team(agents, policy=Neural({path}), {arguments})",
    }
