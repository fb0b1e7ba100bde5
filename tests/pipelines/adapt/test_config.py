"""The keys of `adapt`."""

import pytest

from simreal_gen.pipelines.adapt.config import AdaptConfig
from simreal_gen.pipelines.studies.config import load_study_config


@pytest.mark.parametrize(
    ("keys", "rounds"),
    [
        ({"train.steps": 2}, 2),
        ({"train.steps": 20}, 3),
        ({"train.steps": 200}, 4),
        ({"train.steps": 5000}, 6),
        ({"train.steps": 200, "rounds": 9}, 9),
        ({"train.steps": 200, "method": "adr"}, 12),
    ],
)
def test_a_short_fine_tuning_is_judged_in_fewer_rounds(keys, rounds):
    keys = {"scene": "tabletop", "method": "failures", "real_train": "few", **keys}
    assert load_study_config(AdaptConfig, keys, "adapt").round_count == rounds
