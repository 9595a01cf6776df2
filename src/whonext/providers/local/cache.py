"""Download and convert a model once, and keep the result on disk."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError
from tokenizers import Tokenizer

from whonext.core.errors import ConfigError
from whonext.core.text import full_stop
from whonext.providers.local.checkpoint import read_settings, read_weights
from whonext.providers.local.families import spec_builder
from whonext.wire.chat import Json

_LAYOUT = 1  # raise this when a converted folder's contents change
_SOURCES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model*.safetensors",
]


def converted(name: str) -> Path:
    """The folder that holds this model in CTranslate2's format. Once it exists, the hub is not contacted again."""
    try:
        target = _cache_folder() / _entry_name(name)
        if not target.is_dir():
            target.parent.mkdir(parents=True, exist_ok=True)
            # The system frees this lock when its holder dies, and the folder gets its name only when it is whole.
            with FileLock(f"{target}.lock"):
                if not target.is_dir():
                    _build(name, target)
    except KeyError as error:
        raise ConfigError(f"Can't use local:{name}: its config.json or its weights lack {error}.") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise ConfigError(f"Can't use local:{name}: {full_stop(str(error))}") from error
    return target


def _cache_folder() -> Path:
    if chosen := os.environ.get("WHONEXT_CACHE"):
        return Path(chosen).expanduser() / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whonext" / "models"


def _entry_name(name: str) -> str:
    identity: list[object] = [_LAYOUT, name]
    if (folder := Path(name)).is_dir():  # a folder that is trained again must be converted again
        files = sorted(file for pattern in _SOURCES for file in folder.glob(pattern))
        identity += [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    readable = re.sub(r"[^\w.-]", "-", Path(name).name)[:60]
    return f"{readable}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"


def _build(name: str, target: Path) -> None:
    source = Path(name) if Path(name).is_dir() else _download(name)
    state = Path(f"{target}.partial")
    shutil.rmtree(state, ignore_errors=True)  # left by a process that was killed
    state.mkdir()
    try:
        _convert(source, state)
        for file in state.iterdir():
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        state.rename(target)
    finally:
        shutil.rmtree(state, ignore_errors=True)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        config = Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # the classes differ between versions of the hub's client, and of its transport
        raise _unavailable(error) from error
    spec_builder(read_settings(config))  # refuse an architecture before fetching gigabytes of it
    try:
        return Path(snapshot_download(name, allow_patterns=_SOURCES))
    except Exception as error:
        raise _unavailable(error) from error


def _unavailable(error: Exception) -> ValueError:
    reason = str(error).strip().partition("\n")[0]
    return ValueError(
        f"it is not a folder, and Hugging Face did not supply it ({reason}). "
        "Check the name and the network, and set HF_TOKEN if the model is gated"
    )


def _convert(source: Path, state: Path) -> None:
    for required in ("config.json", "tokenizer.json"):
        if not (source / required).is_file():
            raise ValueError(f"it has no {required}")
    config = read_settings(source / "config.json")
    build_spec = spec_builder(config)
    try:
        tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(f"its tokenizer.json can't be read ({error})") from error
    # The embedding matrix is often padded past the tokenizer's last entry.
    vocabulary = [tokenizer.id_to_token(id) or f"<unused {id}>" for id in range(config["vocab_size"])]
    chat = _chat_settings(source, config, vocabulary)
    spec = build_spec(config, read_weights(source), vocabulary)
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(state))
    shutil.copyfile(source / "tokenizer.json", state / "tokenizer.json")
    (state / "chat.json").write_text(json.dumps(chat), encoding="utf-8")


def _chat_settings(source: Path, config: Json, vocabulary: list[str]) -> Json:
    """What the engine needs besides the weights, gathered from the four files that it may be spread over."""
    tokenizer = read_settings(source / "tokenizer_config.json")
    template_file = source / "chat_template.jinja"
    template = template_file.read_text(encoding="utf-8") if template_file.is_file() else tokenizer.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    special = {
        key: token["content"] if isinstance(token, dict) else token
        for key in ("bos_token", "eos_token", "unk_token", "pad_token")
        if (token := tokenizer.get(key))
    }
    ends = {vocabulary.index(special["eos_token"])} if "eos_token" in special else set()
    for settings in (config, read_settings(source / "generation_config.json")):
        if (ids := settings.get("eos_token_id")) is not None:
            ends.update(ids if isinstance(ids, list) else [ids])
    return {
        "encoder_decoder": config["model_type"] == "t5",
        "context": config.get("max_position_embeddings") or config.get("n_positions") or 512,  # 512: T5's training
        "template": template,
        "special_tokens": special,
        "end_ids": sorted(ends),
    }
