"""One thing that a user of the app wants, with what each model says to it and what that costs."""

from dataclasses import dataclass

from benchmarks.rating import ScoredReply, with_text

PRICES = {"large": 5.0, "medium": 1.0, "small": 0.25}  # dollars for a million tokens
BASELINE = "large"
JUDGE_MODEL = "small"  # whose price the judge pays, for each reply


@dataclass(frozen=True, eq=False)
class Job:
    site: str  # the true one, which the gateway is never told
    request: dict
    replies: dict[str, ScoredReply]  # the final one of each model
    tokens: int  # of each call
    tools: tuple[str, ...] = ()  # that every model calls first, one in each round

    @property
    def question(self):
        return question_in(self.request)

    def call_cost(self, model):
        return self.tokens * PRICES[model] / 1e6

    def cost(self, model):
        """Of the whole job, if this model alone does it."""
        return self.call_cost(model) * (len(self.tools) + 1)

    def scored(self, text):
        """Every tool call is right. Its text names the tool, or is empty."""
        if self.tools and (not text or any(tool in text for tool in self.tools)):
            return ScoredReply(text, people=1.0, judge=1.0)
        return with_text(text, self.replies.values())

    def loss(self, text):
        """Points below the baseline's reply, by people's scores."""
        return 100 * (self.replies[BASELINE].people - self.scored(text).people)


def question_in(request):
    """The first user message, which tells a job from all others in each of its rounds."""
    return next(message["content"] for message in request["messages"] if message["role"] == "user")


def chat(system, user):
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": user}]}
