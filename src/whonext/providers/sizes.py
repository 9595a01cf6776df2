"""Token counts without a tokenizer: a likely count for estimates, and an upper bound for the cap."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.json import encode

from whonext.providers.client_tools import hidden_tokens, provider_tools
from whonext.wire.chat import Json

BYTES_PER_TOKEN = 4  # the usual figure for English
_IMAGE_TOKENS = 1000  # a picture of about a megapixel
_TEMPLATE_TOKENS = 128  # a chat template's own preamble
_TOOL_PROMPT_TOKENS = 1000  # what providers add to explain tools or a schema to the model
_DEFINITIONS = ("tools", "functions", "response_format")


class Size(NamedTuple):
    """What a request sends."""

    text: int  # bytes of JSON, without the attachments
    images: int
    files: int  # documents and audio, whose tokens don't follow from their bytes
    added: int  # the most tokens that the provider adds, to explain tools and schemas
    long_cache: bool  # may ask for the one-hour cache, which is costlier to write

    @property
    def likely_tokens(self) -> int:
        return self.text // BYTES_PER_TOKEN + self.images * _IMAGE_TOKENS

    def most_tokens(self, per_image: int) -> int:
        """No token is shorter than a byte, and a message's JSON punctuation outweighs its role markers."""
        return self.text + self.images * per_image + _TEMPLATE_TOKENS + self.added


def measure(request: Json) -> Size:
    images = files = 0
    definitions = [request[key] for key in _DEFINITIONS if request.get(key)]
    built_in = [*provider_tools(request)]
    added = _TOOL_PROMPT_TOKENS + hidden_tokens(built_in) if definitions or built_in else 0
    texts: list[object] = [*definitions, *built_in, request.get("cache_control")]
    for message in request.get("messages") or ():
        content = message.get("content")
        if isinstance(content, list):
            words = []
            for part in content:
                kind = part.get("type") if isinstance(part, dict) else "text"
                if kind == "image_url":
                    images += 1
                elif kind in ("file", "input_audio", "audio_url", "video_url"):
                    files += 1
                else:
                    words.append(part)
                    continue
                words.append(part.get("cache_control"))
            message = {**message, "content": words}
        texts.append(message)
    text = encode(texts)
    return Size(len(text), images, files, added, b'"ttl":"1h"' in text)


def written_tokens(choices: list[Json]) -> int:
    """A likely count of the tokens in a completion's choices."""
    size = 0
    for choice in choices:
        message = choice["message"]
        texts = [message.get(key) for key in ("content", "refusal")]
        texts.append(message.get("reasoning_content") or message.get("reasoning"))
        size += sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))
        if calls := message.get("tool_calls"):
            size += len(encode(calls))
    return -(-size // BYTES_PER_TOKEN)
