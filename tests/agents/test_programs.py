"""Real programs on the scripted model: every call counts once, and the tree reads like the work."""

import pytest

from mellow.ingest.run.endpoint import CertificateAuthority
from tests.agents.checks import assert_counts, assert_no_false_finding, assert_tree, steps
from tests.agents.programs import DONE, PROGRAMS
from tests.agents.scripted_model import SECURE_URL
from tests.support.command import MELLOW

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", PROGRAMS)
async def test_a_program_is_counted_and_drawn_right(sandbox, name, tmp_path):
    """Over HTTPS, as with a real provider, so the program must also trust the run's authority."""
    program = PROGRAMS[name].at(SECURE_URL)
    authority = CertificateAuthority(tmp_path)
    roots = tmp_path / "roots.pem"
    roots.write_bytes(authority.certificate)
    tls = authority.context_for("localhost")
    recording = await sandbox.record(program, tls=tls, SSL_CERT_FILE=str(roots))
    assert recording.result.status == 0, recording.result.err
    assert DONE in recording.result.out

    trace = (await sandbox.mellow("trace", "last", "--json")).json
    assert_counts(trace, recording.model)
    assert_tree(trace, program, recording.model)
    [listed] = (await sandbox.mellow("trace", "--json")).json_lines
    assert listed["tokens"] == recording.model.tokens
    assert_no_false_finding((await sandbox.mellow("why", "--json")).json, program)
    assert {call["url"][:8] for call in steps(trace["tree"], "model")} == {"https://"}


@pytest.mark.parametrize("name", [name for name in PROGRAMS if PROGRAMS[name].logs])
async def test_a_programs_own_log_tells_the_same_as_its_traffic(sandbox, name):
    program = PROGRAMS[name]
    model = (await sandbox.record(program)).model
    trace = await sandbox.imported(sandbox.home / program.logs)
    assert_counts(trace, model)
    assert_tree(trace, program, model)
    imported = ["env", f"MELLOW_HOME={sandbox.scratch / 'second-log'}", *MELLOW]
    assert_no_false_finding((await sandbox.run(*imported, "why", "--json")).json, program)

    again = await sandbox.mellow("import", sandbox.home / program.logs)
    assert f"Left out {model.calls} model calls already recorded in trace" in again.err
    assert len((await sandbox.mellow("trace", "--json")).json_lines) == 1
