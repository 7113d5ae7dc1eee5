"""Runs the doctor in this process, and finds its checks by section and stage."""

from mellow.doctor.context import CheckOptions
from mellow.doctor.runner import CheckRunner


class Found(dict):
    def states(self, section):
        return {stage: check.state for (title, stage), check in self.items() if title == section}


async def examine(home, **wishes):
    examination = CheckRunner(home, CheckOptions(**wishes))
    await examination.run()
    found = Found({(s.title, c.stage): c for s in examination.sections() for c in s.checks})
    assert all(check.next_step for check in found.values() if check.state in ("failed", "warning"))
    assert all(check.stage != "doctor" for check in found.values()), found
    found.examination = examination
    return found


def write_agent(home, text, name="shop"):
    home.agents_folder.mkdir(exist_ok=True)
    (home.agents_folder / f"{name}.toml").write_text(f'model = "local/smol"\n{text}')
