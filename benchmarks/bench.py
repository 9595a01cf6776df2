"""What every part is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path

from whonext.datasets.outcomes import DEFAULT_LIMIT

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Bench:
    data: Path
    docs: Path = ROOT / "docs"
    cache: Path = ROOT / "benchmarks" / ".cache"
    quick: bool = False  # one seed and few tasks: enough to see that a part runs, and no more

    @property
    def seeds(self):
        return range(1 if self.quick else 3)

    @property
    def limit(self):
        """Tasks of a recorded set."""
        return 200 if self.quick else DEFAULT_LIMIT


@dataclass(frozen=True)
class Section:
    title: str
    agents: str  # "recorded", "live" or "simulated", or several of them
    blocks: list[str]  # Markdown: paragraphs, tables and images
