"""Why a record is skipped. Each completes "skipped, because ..."."""

from __future__ import annotations

from whonext.core.text import MAX_LABEL
from whonext.datasets.lines import MAX_BRACKETS, MAX_LINE, SAVE_AS_UTF8

CUT = "the file ends in the middle of the record"
DAMAGED = "the record is not valid JSON"
DAMAGED_LINE = "the JSON is damaged, so the rest of its line can't be read"
DAMAGED_ROW = "the row has a broken quote, or more or fewer cells than there are headings"
DAMAGED_FIELD = "the request's JSON is cut short or damaged (a spreadsheet cuts cells at 32,767 characters)"
TOO_LARGE = f"the record is past the limit of {MAX_LINE:,} characters, or of {MAX_BRACKETS:,} lists and objects"
TOO_DEEP = "the record is nested too deeply, or holds a number that is too long"
NOT_UTF8 = f"the record is not UTF-8 text; {SAVE_AS_UTF8}"
UNKNOWN = "the record is in none of the formats of logs that whonext reads"
MISSHAPEN = "the request has a field of the wrong shape"
TASK_TYPE = f"the task type is not one line of text, of at most {MAX_LABEL} characters"

FAILED = "the call failed"
NOT_CHAT = "the request is not one for chat completions, Responses or Messages"
NO_REQUEST = "the export has no request for the call; export its input too"
NO_TEXT = "the request has no text that can be read"
ROLE = "a message has a role that providers don't know"
UNPAIRED = "the request's tool calls and their results don't pair up"
MEDIA = "the export has a placeholder in place of an image, a sound or a file"
REDACTED = "the logger redacted the request"
TRUNCATED = "the logger cut the request short"
LITELLM_TRUNCATED = "LiteLLM cut the request short; raise MAX_STRING_LENGTH_PROMPT_IN_DB"
NO_SCHEMA = "the log names the request's response format, and lacks its schema"
AT_PROVIDER = "the request builds on a conversation or a prompt that only the provider holds"
NEEDS_KEY = "the request holds the key of an MCP server, and no key is taken from a log"

BATCH_OUTPUT = "a batch's output has no requests; give its input file, or both files joined into one"
NO_MESSAGES = "a stored completion has no messages; add those from GET /v1/chat/completions/ID/messages to the file"
NO_COMPLETION = "a stored message is without its completion; add those from GET /v1/chat/completions to the file"
APP_TRACE = "a trace holds the app's input, and not what a model was sent; export the observations"
NOT_STORED = "LiteLLM did not store the prompt; set store_prompts_in_spend_logs"
NOT_CAPTURED = "the span has no messages; set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and export its events"
NO_SPAN = "an event is without its span; export the traces into the same file"


class Unreadable(Exception):
    """Of one record. Its argument is one of the causes."""
