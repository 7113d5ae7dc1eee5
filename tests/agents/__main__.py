"""Installs the real agents, and runs them in a network that has only loopback.

python -m tests.agents test [PYTEST OPTIONS]
python -m tests.agents record PROGRAM HOME [OPTIONS OF MELLOW RUN]
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mellow.base.home import Home
from tests.agents.installation import install
from tests.agents.programs import PROGRAMS
from tests.agents.sandbox import Sandbox, has_only_loopback
from tests.support.settings import write_settings


def start_again_with_only_loopback():
    unshare = ["unshare", "--net"]
    if os.getuid() != 0:
        unshare.append("--map-root-user")
    shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.environ["MELLOW_AGENTS_INSTALLED"] = "1"
    os.execvp("unshare", [*unshare, *shell, *sys.orig_argv])


async def record(name, folder, options):
    os.environ["MELLOW_HOME"] = str(Path(folder).absolute())
    home = Home.find()
    if not home.settings_file.exists():
        write_settings(home)
    recording = await Sandbox(folder).record(PROGRAMS[name], *options)
    print(recording.result.out, recording.result.err, sep="", file=sys.stderr)
    print(json.dumps(recording.model.count()))
    return recording.result.status


def main():
    if "MELLOW_AGENTS_INSTALLED" not in os.environ:
        install()
        start_again_with_only_loopback()
    if not has_only_loopback():
        return "The new network namespace has more than loopback, so no agent was started."
    match sys.argv[1:]:
        case ["test", *options]:
            os.execv(sys.executable, [sys.executable, "-m", "pytest", "-m", "agents", *options])
        case ["record", name, folder, *options] if name in PROGRAMS:
            return asyncio.run(record(name, folder, options))
    return f"{__doc__}\nThe programs: {', '.join(PROGRAMS)}"


sys.exit(main())
