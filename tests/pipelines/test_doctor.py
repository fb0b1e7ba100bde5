import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.conformance import suite
from simreal_gen.pipelines.doctor import doctor
from simreal_gen.pipelines.setup import setup


def test_doctor_reports_every_check():
    lines = str(doctor(backend="trace")).splitlines()
    assert lines[0] == f"backend=trace passes {len(suite.CHECKS)} of {len(suite.CHECKS)} checks."
    assert len(lines) == 1 + len(suite.CHECKS)


@pytest.mark.parametrize("error", [0.3, float("nan")])
def test_doctor_fails_if_one_check_does(monkeypatch, error):
    checks = (
        suite.ConformanceCheck("good", lambda _: 0.0, 0.25),
        suite.ConformanceCheck("bad", lambda _: error, 0.25),
    )
    monkeypatch.setattr(suite, "CHECKS", checks)
    with pytest.raises(SimrealError, match=r"(?s)1 of 2 checks.*pass  good.*FAIL  bad"):
        doctor()


@pytest.mark.parametrize("command", [setup, doctor])
def test_without_isaac_sim_the_user_gets_install_steps(command):
    with pytest.raises(SimrealError, match=r"(?s)pip install \"isaacsim.*licence"):
        command(backend="replicator")


def test_trace_needs_no_setup():
    assert not setup(backend="trace").built
