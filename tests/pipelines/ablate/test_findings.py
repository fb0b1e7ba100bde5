"""The settings that `ablate` compares, and what it concludes from given scores."""

import numpy as np
import pytest

from simreal_gen.evaluation.comparison import Measure
from simreal_gen.pipelines.ablate.config import AblateConfig, settings_of
from simreal_gen.pipelines.ablate.findings import Trial, findings
from simreal_gen.pipelines.studies.config import load_study_config
from simreal_gen.reports.ablation import round_ticks


def config_of(**keys):
    return load_study_config(AblateConfig, {"scene": "bin_pick", **keys}, "ablate")


def concluded(config, scores, seeds=3, synthetic=0.7):
    """`scores` has each setting's AP by target. Its luck with the images is about half a point."""
    rng, settings, trials = np.random.default_rng(0), settings_of(config), {}
    for setting, aps in zip(settings, scores, strict=True):
        luck = rng.normal(0, 0.005, 400)
        trials[setting.name] = [
            Trial(
                {name: Measure(ap + shift, ap, ap + luck, 50) for name, ap in aps.items()},
                Measure(synthetic, synthetic, synthetic + luck, 10),
                {"train": 1.0},
            )
            for shift in (0, 0.02, -0.02)[:seeds]
        ]
    return findings(config.kind, settings, trials)


def test_each_factor_is_turned_off_alone_with_the_same_seeds():
    config = config_of(seed=7, **{"train.seed": 2})
    arms = [setting.arm(config, 1) for setting in settings_of(config)]
    assert [{k: v for k, v in arm.run.items() if k != "seed"} for arm in arms] == [
        {},
        {"lighting.strength": 0},
        {"materials.strength": 0},
        {"clutter.enabled": False},
        {"sensor.enabled": False},
        {"augment.enabled": False},
    ]
    assert all(arm.run["seed"] == 8 and arm.train == {"seed": 3} for arm in arms)
    assert len(settings_of(config_of(**{"clutter.enabled": False}))) == 5


def test_a_sweep_includes_the_configs_own_strength_once():
    assert [s.x for s in settings_of(config_of(strengths="[2,0,1,2]"))] == [1, 0, 2]
    some = settings_of(config_of(strengths="0.5", factors="sensor,lighting"))
    assert some[1].run == {"lighting.strength": 0.5, "sensor.strength": 0.5}


def test_the_sweet_spot_is_by_real_ap_and_names_what_ties_with_it():
    config = config_of(strengths="[0,2,3,4]")
    scores = [{"real": ap} for ap in (0.40, 0.20, 0.50, 0.497, 0.401)]
    found = concluded(config, scores)
    assert found["best"] == found["chosen"] == "strength-2.0"
    assert found["tied_with_best"] == ["strength-3.0"]
    assert found["headline"].startswith("The sweet spot is strength 2, with AP 50.0 on the photos.")
    assert "Worse: strength 0 (-20.0). Within noise: strength 4 (+0.1)." in found["summary"]

    alone = concluded(config, scores, seeds=1)
    assert (alone["best"], alone["chosen"]) == ("strength-2.0", "as-given")
    assert "sweet" not in alone["headline"] and "Better" not in alone["summary"]


def test_realities_give_their_mean_and_each_settings_own_worst():
    scores = [{"reality-1": 0.6, "reality-2": 0.4}, {"reality-1": 0.1, "reality-2": 0.5}]
    rows = concluded(config_of(factors="sensor"), scores)["settings"]
    assert [row["ap"]["mean"] for row in rows] == pytest.approx([0.5, 0.3])
    assert [row["worst"]["mean"] for row in rows] == pytest.approx([0.4, 0.1])
    assert [row["worst"]["reality"] for row in rows] == ["reality-2", "reality-1"]


def test_real_counts_give_the_share_of_the_gap_that_is_closed():
    config = config_of(real="a", real_train="b", real_counts="10")
    found = concluded(config, [{"real": ap} for ap in (0.4, 0.5, 0.25)])
    none, mixed, alone = found["settings"]
    assert (none["gap_closed"], mixed["gap_closed"]) == (None, pytest.approx(1 / 3))
    assert alone["against_hybrid"]["mean"] == pytest.approx(-0.25)
    assert found["chosen"] == "hybrid-0"


@pytest.mark.parametrize("values", [[0.0], [0.02, 0.3], [-12.5, 3], [31, 99.9], [50, 50]])
def test_an_axis_encloses_its_values(values):
    ticks = round_ticks(values)
    assert 2 <= len(ticks) <= 9 and ticks[0] <= min(values) and max(values) <= ticks[-1]
