import ast
from pathlib import Path

import pytest

import simreal_gen
from simreal_gen.generators.backend import BuiltinBackend, RenderConfig
from simreal_gen.generators.registry import BUILTINS, builtin_backend

PACKAGE = Path(simreal_gen.__file__).parent


def lines_that_test_a_name(source):
    tests = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Compare | ast.MatchValue))
    return [
        test.lineno
        for test in tests
        if any(isinstance(n, ast.Constant) and n.value in BUILTINS for n in ast.walk(test))
    ]


def test_no_back_end_is_told_by_its_name_outside_generators():
    assert lines_that_test_a_name("a == 'trace'\nb = 'trace'\nc in ('replicator',)") == [1, 3]
    found = [
        f"{path}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "generators")
        for line in lines_that_test_a_name(path.read_text())
    ]
    assert found == []


@pytest.mark.parametrize("name", BUILTINS)
def test_each_row_gives_a_back_end_even_if_it_is_not_installed(name):
    backend = builtin_backend(name, RenderConfig(samples=3)).plugin
    assert isinstance(backend, BuiltinBackend) and backend.config.samples == 3
