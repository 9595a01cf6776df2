"""The app. It calls one model through OpenAI's client, and knows nothing of whonext."""

from __future__ import annotations

from typing import Any

from openai import DefaultHttpxClient, OpenAI

MODEL = "google/flan-t5-base"
MAX_TOKENS = 8

MOOD = "Is this review positive or negative? Answer in one word."
CUSTOMER = "Extract the person's name from this note:"
ORDER = "Find the order number in this message:"


def request_for(prompt: str, text: str) -> dict[str, Any]:
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    return {"messages": messages, "max_completion_tokens": MAX_TOKENS}


class Shop:
    def __init__(self, base_url: str) -> None:
        # The server is on this machine, where a proxy from the environment would not find it.
        self._client = OpenAI(base_url=base_url, api_key="unused", http_client=DefaultHttpxClient(trust_env=False))

    def ask(self, prompt: str, text: str) -> str:
        completion = self._client.chat.completions.create(model=MODEL, **request_for(prompt, text))
        return str(completion.choices[0].message.content or "")

    def close(self) -> None:
        self._client.close()
