"""How the upstream, our gateway and its peers are set up and started."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks.bench import ROOT
from benchmarks.proxies.load import QUALITY
from benchmarks.proxies.process import running
from benchmarks.proxies.wire import HOST, KEY
from whonext.core.records import Episode, Feedback
from whonext.store import DEFAULT_STORE, open_store

LITELLM_VERSION = "1.108.22"
SWITCHYARD_VERSION = "0.3.0"
MODEL = "whonext"  # what the client asks each gateway for
PRICES = dict(zip(QUALITY, (0.5, 1.0, 2.0), strict=True))  # dollars for a million tokens

# So that our gateway runs the whonext that this process has loaded, and can import a benchmark's judge.
IMPORTS = {"PYTHONPATH": os.pathsep.join(map(str, (Path(find_spec("whonext").origin).parent.parent, ROOT)))}

# Without these, LiteLLM downloads each of them as it starts.
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")

_AGENT = """\
[[agents]]
name = "{name}"
model = "openai:{name}"
base_url = "http://{host}:{port}/v1"
price = {{ input = {price}, output = {price} }}
"""

_DEPLOYMENT = """\
- model_name: {model}
  litellm_params:
    model: openai/{name}
    api_base: http://{host}:{port}/v1
    api_key: unused
    input_cost_per_token: {price:.9f}
    output_cost_per_token: {price:.9f}
"""

_ROUTES = """\
schema_version = 1
llm_clients.upstream = {{ format = "openai_chat", base_url = "http://{host}:{port}/v1" }}
routes.all = {{ id = "{model}", type = "random", targets = {names} }}
"""
_TARGET = 'targets.{name} = {{ id = "{name}", llm_client = "upstream" }}\n'


def upstream(folder):
    return running([sys.executable, "-m", "benchmarks.proxies.upstream"], folder, "/", {"PYTHONPATH": str(ROOT)})


def relay(folder, upstream_port):
    command = [sys.executable, "-m", "benchmarks.proxies.relay", str(upstream_port)]
    return running(command, folder, "/health", {"PYTHONPATH": str(ROOT)})


def whonext(
    folder, upstream_port, *options, dashboard=False, operator=False, settings="", prices=PRICES, environment=None
):
    """KEY is an app's key, or with `dashboard` or `operator` the operator's."""
    agents = [_AGENT.format(name=name, host=HOST, port=upstream_port, price=price) for name, price in prices.items()]
    (folder / "whonext.toml").write_text("\n".join([settings, *agents]))
    command = [sys.executable, "-m", "whonext", "serve", *options, *["--dashboard"] * dashboard, "--port"]
    key = {"WHONEXT_OPERATOR_KEY" if dashboard or operator else "WHONEXT_API_KEY": KEY}
    return running(command, folder, "/health", {**IMPORTS, **key, **(environment or {})})


def check_log(folder, requests, ratings, location=None):
    """Once our gateway has stopped, its log must hold all that was sent."""
    with closing(open_store(location or folder / DEFAULT_STORE, create=False)) as store:
        kinds = Counter(
            type(line.entry) for each in store.configs() for line in store.read(each.scope, 0, store.head())
        )
    if (kinds[Episode], kinds[Feedback]) != (requests, ratings):
        raise RuntimeError(
            f"sent {requests} requests and {ratings} ratings; the log holds {kinds[Episode]} and {kinds[Feedback]}"
        )


def litellm(folder, upstream_port, cache, *, balanced=True):
    """Unless it is `balanced` over them all, each model is served under its own name."""
    models = [
        _DEPLOYMENT.format(
            model=MODEL if balanced else name, name=name, host=HOST, port=upstream_port, price=price / 1e6
        )
        for name, price in PRICES.items()
    ]
    (folder / "config.yaml").write_text("model_list:\n" + "".join(models))
    flags = ["--config", "config.yaml", "--host", HOST, "--telemetry", "False", "--num_workers", "1", "--port"]
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE} | {"LITELLM_MASTER_KEY": KEY}
    variables["LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES"] = "True"  # the upstream has no Responses API
    programs = _install(cache, "litellm", "litellm[proxy]", LITELLM_VERSION)
    return running([programs / "litellm", *flags], folder, "/health/liveliness", variables)


def switchyard(folder, upstream_port, cache):
    """It downloads nothing, and exports telemetry only to an endpoint that its environment names."""
    routes = _ROUTES.format(host=HOST, port=upstream_port, model=MODEL, names=list(PRICES))
    (folder / "routes.toml").write_text(routes + "".join(_TARGET.format(name=name) for name in PRICES))
    programs = _install(cache, "switchyard", "nemo-switchyard", SWITCHYARD_VERSION)
    command = [programs / "python", "-I", Path(__file__).with_name("serve_switchyard.py")]
    return running(command, folder, "/health", {"OTEL_SDK_DISABLED": "true"})


def _install(cache, name, package, version):
    """In an environment of its own, because a peer may pin packages that we use too. Returns its programs' folder."""
    environment = cache.absolute() / f"{name}-env"
    stamp = environment / f"installed-{version}"
    if not stamp.exists():
        print(f"  installing {package} {version} in {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        pip = [environment / "bin" / "python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, f"{package}=={version}"], check=True)
        stamp.touch()
    return environment / "bin"
