"""How to put an experiment's policy to work, behind a baseline from which it must earn its traffic."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_GOALS = ("answer_value", "mean_cost", "min_quality")


def advice(
    weights: Path, baseline: str, answer_value: float, max_steps: int, config: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """`config` holds the settings of the file that the TOML is for, which must still load with it pasted in."""
    path, agent = (json.dumps(text, ensure_ascii=False) for text in (str(weights), baseline))
    rest = {"baseline": agent, "answer_value": repr(float(f"{answer_value:.4g}")), "max_steps": str(max_steps)}
    wanted = {"policy": f'{{ name = "neural", weights = {path} }}', **rest}
    toml = [line for key, value in wanted.items() if (line := _line(key, value, config or {}))]
    arguments = ", ".join(f"{key}={value}" for key, value in rest.items())
    return {
        "weights": str(weights),
        "how": (
            "Serve it behind a baseline, so that it gets traffic only as live scores support it. The baseline here is "
            "the agent whose reply the supervisor returned most; a function that names agents for a task also serves. "
            "Keep the team's compare and check. A config has one goal, and each setting once."
        ),
        "toml": "\n".join(toml),
        "python": f"from whonext.policies import Neural\nteam = Team(agents, policy=Neural({path}), {arguments})",
    }


def _line(key: str, value: str, config: Mapping[str, Any]) -> str:
    """Nothing where the config agrees already, and a comment where it has something else."""
    if key in config and json.dumps(config[key], ensure_ascii=False, default=str) == value:
        return ""
    taken = [name for name in (_GOALS if key in _GOALS else (key,)) if name in config]
    return f"# Replace your {taken[0]} with: {key} = {value}" if taken else f"{key} = {value}"
