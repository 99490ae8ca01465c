import numpy as np
import pytest

from layertap.graph import Tensor
from layertap.quantization.outputs import Yardstick, output_sums


def loss(exact, found):
    sums = {0: output_sums(Tensor("y", exact.shape, exact.dtype.name), exact, found, "tflite")}
    return Yardstick(sums).losses(sums, ["y"])[0]


@pytest.mark.parametrize("transposed", [False, True])
def test_lost_scores_are_found_along_either_axis(transposed):
    exact = np.random.default_rng(0).random((1, 100, 9)) * [*[600] * 4, *[1] * 5]
    found = exact * [*[1] * 4, *[0] * 5]
    result = loss(*(each.swapaxes(1, 2) if transposed else each for each in (exact, found)))
    assert result.sqnr_db > 40 and result.ruined
    assert (result.worst_part, result.worst_part_db) == (f"channels 4 to 8 of axis {2 - transposed}", 0)


def test_a_rare_class_that_rounds_to_zero_is_no_ruin():
    exact = np.tile([0.7, 0.299, 0.001], (40, 1))
    assert not loss(exact, np.rint(exact * 256) / 256).ruined


def test_nan_is_ruin():
    assert loss(np.ones((2, 4)), np.array([[1, 1, 1, np.nan]] * 2)).ruined


def test_indices_are_right_or_wrong():
    assert loss(np.arange(1000, 1010), np.arange(1000, 1010) + (np.arange(10) < 1)).sqnr_db == pytest.approx(10)
