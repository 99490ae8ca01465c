import math

from layertap.quantization.ladder import Ladder


def ladder(gains, refused=()):
    """Step n takes `gains[n]` off a noise of 100."""
    return Ladder(
        range(len(gains)),
        lambda steps: math.inf if set(steps) & set(refused) else 100 - sum(gains[each] for each in steps),
    )


def test_steps_that_gain_nothing_are_left_out():
    assert ladder([50, 0, 49.5, 0.4, 0]).fewest(1) == [0, 2]


def test_a_refused_step_is_passed_over():
    climbing = ladder([50, 40, 49.5], refused=[1])
    assert (climbing.fewest(1), climbing.refused) == ([0, 2], [1])


def test_an_aim_out_of_reach_takes_only_what_is_worth_it():
    assert ladder([50, 30, 0.1, 0.1]).fewest(1) == [0, 1]


def test_no_step_is_taken_where_none_helps():
    assert ladder([-5, -5]).fewest(1) == []
