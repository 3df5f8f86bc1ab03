"""The limit on the size of Gaussians where all the cameras look down."""

import numpy as np
import pytest
import torch

from splattrain import Config
from splattrain.geometry.gaussians import ROTATION, SCALE
from splattrain.training.terms.survey_scale import SurveyScale
from tests.support import street, terms, traps

pytestmark = pytest.mark.slow

ALTITUDE = 8
HUGE = 1000


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return traps.SURVEY.write(tmp_path_factory.mktemp("survey"))


def limited_sizes(folder, places, step):
    geometry = torch.zeros(len(places), 11)
    geometry[:, :3] = torch.tensor(places)
    geometry[:, SCALE:ROTATION] = np.log(HUGE)
    with terms.context(folder, Config()) as context:
        SurveyScale.create(context).constrain(geometry, step)
    return geometry[:, SCALE].exp().numpy()


def test_a_gaussian_may_be_large_only_if_it_keeps_clear_of_the_points(survey):
    on_the_ground, sunk, far, broken = limited_sizes(survey, [(1, 0, 0), (1, 4, 0), (1, 200, 0), (np.nan, 0, 0)], 100)
    assert on_the_ground == pytest.approx(0.04 * ALTITUDE, rel=0.03)
    assert sunk == pytest.approx(2, rel=0.03)
    assert far == pytest.approx(100, rel=0.03)
    assert broken == pytest.approx(HUGE)


def test_a_long_run_also_limits_what_many_photos_show_under_the_ground(survey):
    sunk, at_the_edge, far = limited_sizes(survey, [(1, 4, 0), (9, 4, 7), (1, 200, 0)], 6000)
    assert sunk == pytest.approx(0.04 * (ALTITUDE + 4), rel=0.03)
    assert at_the_edge > 1.9
    assert far == pytest.approx(100, rel=0.03)


@pytest.mark.parametrize("name", ["white tower", "into daylight", "lake"])
def test_a_walk_is_no_survey_even_if_it_never_turns(tmp_path, name):
    with terms.context(traps.TRAPS[name].write(tmp_path), Config()) as context:
        assert SurveyScale.create(context) is None


def test_the_ground_is_clearer_from_a_low_angle(survey):
    def error(**recipe):
        splat = street.train(survey, recipe=recipe)[0].gaussians
        differences = [
            (street.render(splat, camera) - traps.SURVEY.trace(camera)[0].clip(0, 1))[camera.height // 3 :]
            for camera in traps.LOW_OVER_THE_SURVEY
        ]
        return np.mean(np.square(differences))

    assert error() < 0.8 * error(largest_survey_size=0)
