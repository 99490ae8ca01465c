"""Commands that call check's steps give check's answer."""

import threading

import numpy as np
import pytest

import layertap as lt
from layertap.backends.planted import Planted
from layertap.commands.compare.command import compare

from helpers import blamed, float_cnn, offset, planted


def test_a_backend_object_reaches_every_shard(backend):
    result = lt.check(float_cnn(), planted(backend("litert"), {"t2": offset(0.5)}), samples=4, jobs=2)
    assert (blamed(result), result.samples) == ([("kernel", [2])], 4)


def test_a_backend_object_that_cannot_be_sent_is_refused(backend):
    lock = threading.Lock()
    with pytest.raises(lt.InputError, match="can't be sent to other processes"):
        lt.check(float_cnn(), Planted(backend("litert"), lambda graph: lock), samples=4, jobs=2)


def test_compare_calls_no_difference_rounding_that_check_leaves_open(shared):
    model, case = shared / "corpus/tflite/resnet8_int8.tflite", shared / "cases/verdict/compare-with-outputs-alone"
    assert lt.check(model, observed=case / "b.npz").verdict == "incomplete"
    result = compare(case / "a.npz", case / "b.npz", lt.load(model))
    assert result.verdict == "fault"
    assert "could hide a fault" in result.tensors[-1].note


def test_choosing_every_layer_leaves_no_note(backend):
    x = np.ones((1, 8, 8, 3), np.float32)
    assert lt.check(float_cnn(), backend("litert"), x, layers="0-5").notes == []
    assert "Only 5 of 6 layers" in lt.check(float_cnn(), backend("litert"), x, layers="0-4").notes[0]
