"""The pinned programs, installed in a cache folder outside the project."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import platformdirs

from tests.support.paths import ROOT

CACHE = Path(os.environ.get("MELLOW_AGENTS_CACHE") or platformdirs.user_cache_dir("mellow-agents"))
NODE_MODULES = CACHE / "npm/node_modules"
PATH = f"{CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"

NODE = "26.10.0"
NPM = {
    "@ai-sdk/anthropic": "4.0.129",
    "@ai-sdk/openai": "4.0.145",
    "@ai-sdk/otel": "1.0.185",
    "@anthropic-ai/claude-code": "2.1.358",
    "@aws-sdk/client-bedrock-runtime": "3.1199.0",
    "@google/gemini-cli": "0.72.0",
    "@openai/codex": "0.177.4",
    "@opentelemetry/api": "1.9.1",
    "@opentelemetry/exporter-trace-otlp-http": "0.223.3",
    "@opentelemetry/sdk-trace-node": "2.12.2",
    "ai": "7.1.21",
    "opencode-ai": "1.19.5",
    "zod": "4.6.7",
}
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# The pytest plugin runs Mellow beside the framework.
_PYTEST = ["pytest==9.0.2", "pytest-xdist==3.9.0", *_PROJECT["dependencies"]]


def _exporter(version):
    return [f"opentelemetry-sdk=={version}", f"opentelemetry-exporter-otlp-proto-http=={version}"]


# An environment for each, since they do not agree on their dependencies.
PYTHON = {
    "boto3": [
        "boto3==1.45.11",
        "opentelemetry-instrumentation-botocore==0.66b2",
        *_exporter("1.45.2"),
    ],
    "langgraph": [
        "langgraph==1.3.6",
        "langchain==1.7.1",
        "langchain-openai==1.8.11",
        "openinference-instrumentation-langchain==0.1.90",
        *_PYTEST,
        *_exporter("1.46.2"),
    ],
    # The plugin runs Mellow in the program's own process.
    "mellea": ["mellea[hooks]==0.8.0", *_PROJECT["dependencies"]],
    "openai-agents": [
        "openai-agents==0.30.0",
        "openai==3.77.0",
        "openinference-instrumentation-openai-agents==2.6.0",
        "openinference-instrumentation-openai==0.1.81",
        "opentelemetry-instrumentation-urllib==0.66b2",
        *_exporter("1.45.2"),
    ],
    "pydantic-ai": ["pydantic-ai==2.85.0", "anthropic==2.25.0", *_PYTEST],
    "smolagents": [
        "smolagents==1.26.0",
        "openai==3.77.0",
        "openinference-instrumentation-smolagents==0.1.43",
        *_exporter("1.46.2"),
    ],
}


def python_of(environment):
    return CACHE / "py" / environment / "bin/python"


def install():
    """Installs what is missing, or whose pins have changed."""
    _install_node()
    packages = [f"{name}@{version}" for name, version in NPM.items()]
    npm = ["npm", "install", "--ignore-scripts", "--save-exact", "--prefix", CACHE / "npm"]
    _install_once(CACHE / "npm", [*npm, *packages], packages)
    for environment, packages in PYTHON.items():
        python = python_of(environment)
        if not python.exists():
            _run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]])
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q"]
        _install_once(python.parents[1], [*pip, *packages], packages)


def _install_node():
    if (CACHE / "node/bin/node").exists():
        return
    if shutil.which("micromamba"):
        _run(
            ["micromamba", "create", "-qyp", CACHE / "node", "-c", "conda-forge", f"nodejs={NODE}"]
        )
    elif not shutil.which("npm"):
        sys.exit("The agents need Node 22 or newer. Install it, or micromamba, which fetches it.")


def _install_once(folder, command, packages):
    installed = folder / "pins.json"
    if installed.exists() and json.loads(installed.read_text()) == packages:
        return
    print("Installing", *packages, file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    _run(command)
    installed.write_text(json.dumps(packages))


def _run(command):
    subprocess.run(command, check=True, env={**os.environ, "PATH": PATH}, stdout=sys.stderr)
