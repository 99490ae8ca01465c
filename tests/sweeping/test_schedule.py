"""Time is shared out by a clock that the tests move."""

import math

import pytest

from layertap.sweeping.schedule import HURRIED, Schedule


def played(limit, faults):
    """The seconds of probing and those that each fault got, where the first round shows them all."""
    probing, given = [], []
    schedule = Schedule(limit, lambda: sum(probing) + sum(given))
    while not schedule.is_over:
        probing.append(schedule.next_round())
        while len(given) < faults:
            given.append(schedule.patience(faults - len(given)))
    return sum(probing), given


@pytest.mark.parametrize("faults", [0, 5, 30, 100])
def test_many_common_faults_leave_half_of_a_long_sweep_to_probing(faults):
    probing, given = played(600, faults)
    assert probing > 300 and all(seconds > HURRIED for seconds in given)


def test_few_faults_get_all_the_time_that_they_can_use():
    assert played(600, 5)[1] == [20] * 5
    assert Schedule(math.inf, lambda: 1e6).patience(1000) == 20


def test_a_short_sweep_with_many_faults_ends_in_about_twice_its_time():
    probing, given = played(60, 100)
    assert probing + sum(given) < 130
