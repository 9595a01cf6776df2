"""What the `model` of a request stands for."""

from __future__ import annotations

from whonext.core.aliases import ROUTED, target_of
from whonext.core.errors import ConfigError
from whonext.server.http import ApiError, invalid
from whonext.team import Team


class ModelNames:
    def __init__(self, team: Team) -> None:
        self._agents = [agent.name for agent in team.agents]
        if ROUTED in self._agents:
            raise ConfigError(f"an agent is named {ROUTED!r}, which is the model name that routes; rename it")
        self._any_model = team.relay is not None
        self._aliases = team.aliases
        plain = {alias: target for alias, target in team.aliases.items() if "*" not in alias}
        self.listed = {name: name for name in (ROUTED, *self._agents)} | plain

    def agent_for(self, model: object) -> str | None:
        """None leaves the choice to the policy."""
        if not isinstance(model, str):
            wanted = (
                "the name of one of the provider's models" if self._any_model else f'"{ROUTED}" or the name of an agent'
            )
            raise invalid(f"model must be {wanted}", "model")
        # With an upstream provider, a model's name is its site's baseline, even where an agent has that name.
        if self._any_model and model in self._agents:
            return None
        if (target := self.listed.get(model) or target_of(self._aliases, model)) is None and not self._any_model:
            choices = f'use "{ROUTED}" to route, or one of {", ".join(self._agents)}, or add it to aliases'
            raise ApiError(404, "model_not_found", f"there is no model {model!r:.80}; {choices}", "model")
        return None if target == ROUTED else target
