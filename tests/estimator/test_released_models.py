"""Models that a released version saved keep their meaning."""

import json

import numpy as np
import pytest
from saved_models.variants import FOLDER, VARIANTS, life_of

import fastlin


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_released_model_shows_what_it_did(name, saved_again, tmp_path):
    model = fastlin.load(FOLDER / f"{name}.npz")
    if saved_again:
        model.save(tmp_path / "model")
        model = fastlin.load(tmp_path / "model")
    life, released = (
        life_of(model, VARIANTS[name]),
        json.loads((FOLDER / f"{name}.json").read_text()),
    )
    assert life.keys() == released.keys()
    for stage, results in released.items():
        assert life[stage]["terms"] == results.pop("terms")
        for result, expected in results.items():
            np.testing.assert_allclose(life[stage][result], expected, rtol=1e-9, err_msg=result)
