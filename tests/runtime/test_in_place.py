"""Import and export on real runtimes, with arrays that are views into one mapped pool."""

import mmap
import tracemalloc
import warnings

import numpy as np
import pytest

import layertap as lt

from helpers import chain, corpus
from onnx_models import save

SIZE = 2**18
OPTIONS = lt.OptimizerOptions(import_enabled=True, export_enabled=True)


def negation(name, tmp_path):
    if name == "onnxruntime":
        return lt.load(save(tmp_path / "m.onnx", f"(float[{SIZE}] x) => (float[{SIZE}] t0) {{ t0 = Neg(x) }}"))
    return chain("NEG", shape=(SIZE,))


def views(offset):
    pool = mmap.mmap(-1, 8 * SIZE + 4096)
    return (np.frombuffer(pool, np.float32, SIZE, offset + start) for start in (0, 4 * SIZE))


@pytest.mark.parametrize("name", ["litert-ref", "litert", "xnnpack", "onnxruntime"])
def test_a_pool_is_used_in_place(tmp_path, name):
    x, y = views(128)
    with lt.Runtime(isolate=False) as runtime, warnings.catch_warnings(action="error", category=lt.LayertapWarning):
        loaded = runtime.load(lt.optimize(negation(name, tmp_path), [name], OPTIONS, runtime))
        tracemalloc.start()
        for value in (1, 2):
            x[:] = value
            assert loaded.run({"x": x}, {"t0": y})["t0"] is y and y.min() == y.max() == -value
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_litert_copies_a_misaligned_array_and_says_so(tmp_path):
    x, y = views(4)
    x[:] = 3
    with lt.Runtime(isolate=False) as runtime, pytest.warns(lt.LayertapWarning, match="multiple of 64"):
        runtime.load(lt.optimize(negation("litert", tmp_path), ["litert"], OPTIONS, runtime)).run({"x": x}, {"t0": y})
    assert (y == -3).all()


def test_litert_refuses_outputs_that_it_would_not_write(shared):
    graph = lt.load(corpus(shared, "basic_pitch_float")[0])
    with lt.Runtime(isolate=False) as runtime, pytest.raises(lt.InputError, match="Turn import_enabled off"):
        runtime.load(lt.optimize(graph, ["xnnpack"], OPTIONS, runtime))


def test_litert_takes_a_picture_whose_batch_is_open(shared):
    path, feeds = corpus(shared, "resnet8_float")
    graph, ((name, given),) = lt.load(path), np.load(feeds).items()
    pool = np.frombuffer(mmap.mmap(-1, 2**16), np.float32)
    x, y = pool[: given.size].reshape(given.shape), pool[4096:4106].reshape(1, 10)
    x[...] = given
    with lt.Runtime(isolate=False) as runtime:
        (expected,) = runtime.load(lt.optimize(graph, ["xnnpack"], runtime=runtime)).run({name: given}).values()
        runtime.load(lt.optimize(graph, ["xnnpack"], OPTIONS, runtime)).run({name: x}, {graph.outputs[0].name: y})
    assert graph.inputs[0].dynamic_axes
    np.testing.assert_allclose(y, expected, 1e-5)
