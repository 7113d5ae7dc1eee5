import subprocess
import sys
import zipfile

import pytest

from tests.support.paths import ROOT
from tests.support.terminal import Terminal, needs_tmux


@pytest.mark.slow
@needs_tmux
async def test_the_wheel_holds_two_packages_and_its_dashboard_runs_from_any_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    [wheel] = tmp_path.glob("mellow_tui-*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    packages = {path.name for path in (tmp_path / "site").iterdir() if path.suffix != ".dist-info"}
    assert packages == {"mellow", "mellow_widgets"}

    start = "import mellow.cli.main as m; assert '/site/' in m.__file__; m.main()"
    command = ["env", f"PYTHONPATH={tmp_path}/site", sys.executable, "-c", start, "tui"]
    with Terminal(command, folder=tmp_path) as terminal:
        await terminal.sees("No model was found", "● rec")
        await terminal.press("q")
        await terminal.sees("ended with 0")
