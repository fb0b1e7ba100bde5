"""Seeded properties of the parsing of `run`'s keys."""

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from simreal_gen.core.config.distributions import Distribution, LogUniform, Normal, Uniform
from simreal_gen.core.config.section import Bounds, accepts, walk_keys
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.config import RunConfig, config_yaml, load_run_config

SEEDED = settings(max_examples=12, derandomize=True, deadline=None, database=None)
BASE = {"scene": "tabletop", "n": 1, "out": "/sets/a"}
KEYS = [key for key, _ in walk_keys(RunConfig)] + ["belt", "camera", "shelf.a.b"]
SENSOR_BOUNDS = {
    key: bounds
    for key, field in walk_keys(RunConfig)
    for bounds in field.metadata
    if key.startswith("sensor.") and accepts(field.annotation, Distribution)
    if isinstance(bounds, Bounds) and not bounds.options
}
PIECES = [*"[]{}(),:=-.&*!~ 019e", "uniform", "choice", "nominal", "null", "nan", "true", "1e999"]


@settings(SEEDED, max_examples=200)
@given(key=st.sampled_from(KEYS), pieces=st.lists(st.sampled_from(PIECES), max_size=6))
def test_any_text_gives_a_config_or_a_message_that_names_its_key(key, pieces):
    try:
        assert isinstance(load_run_config(BASE | {key: "".join(pieces)}), RunConfig)
    except SimrealError as error:
        assert key.partition(".")[0] in str(error)


@st.composite
def ranges(draw):
    key = draw(st.sampled_from(sorted(SENSOR_BOUNDS)))
    bounds = SENSOR_BOUNDS[key]
    number = st.floats(max(bounds.low, 1e-9), min(bounds.high, 1e9))
    low, nominal, high = sorted(draw(st.tuples(number, number, number)))
    return key, draw(st.sampled_from([Uniform, LogUniform, Normal]))(low, high, nominal)


@SEEDED
@given(st.lists(ranges(), max_size=4))
def test_objects_text_and_files_give_one_config(tmp_path_factory, pairs):
    config, file = load_run_config(BASE | dict(pairs)), tmp_path_factory.getbasetemp() / "any.yaml"
    texts = {key: str(value) for key, value in pairs}
    assert load_run_config(BASE | texts) == config
    for content in (yaml.safe_dump(BASE | texts), config_yaml(config)):
        file.write_text(content)
        assert load_run_config({"config": file}) == config
