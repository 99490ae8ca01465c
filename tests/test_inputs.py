"""Files and arrays as samples."""

import numpy as np
import pytest
from PIL import Image

import layertap as lt
from layertap.inputs import InputOptions, gather

INT8 = ("int8", lt.Quantization(0.5, -10))


def model(*inputs):
    build = lt.Builder()
    for each in inputs:
        build.output(build.input(*each))
    return build.graph()


def fed(given, *inputs, **options):
    """The samples of the first input."""
    return [sample[inputs[0][0]] for sample in gather(model(*inputs), given, InputOptions(**options))]


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_own_type_is_used_as_it_is_and_any_other_is_quantized():
    assert fed(np.int8([3, -4]), ("x", (2,), *INT8))[0].tolist() == [3, -4]
    assert fed(np.float64([3, -4]), ("x", (2,), *INT8))[0].tolist() == [-4, -18]
    assert fed(np.uint8([3, 200]), ("x", (2,), *INT8))[0].tolist() == [-4, 127]
    assert fed(np.array([3, -4], ">i2"), ("x", (2,), "int16", lt.Quantization(0.5)))[0].tolist() == [3, -4]


def test_the_report_says_how_much_was_outside_the_range():
    samples = gather(model(("x", (2,), *INT8)), np.float32([3, 200]), InputOptions())
    assert "50.0% of the values are outside its range" in samples.describe()["x"]


@pytest.mark.parametrize(("shape", "count"), [((1, 2, 3), 1), ((2, 3), 1), ((4, 1, 2, 3), 4), ((4, 2, 3), 4)])
def test_a_leading_axis_holds_samples(shape, count):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(fed(values, ("x", (1, 2, 3))), values.reshape(count, 1, 2, 3))


def test_a_dynamic_batch_is_one_sample_unless_samples_are_asked_for():
    assert [each.shape for each in fed(np.ones((4, 2)), ("x", (None, 2)))] == [(4, 2)]
    assert len(fed(np.ones((4, 2)), ("x", (None, 2)), samples=3, split_batches=True)) == 3


def test_npz_feeds_by_name_or_key_and_names_may_hold_colons():
    np.savez("both.npz", **{"a:0": np.float32([1]), "b=c": np.float32([2]), "labels": np.arange(5)})
    np.save("three.npy", np.float32([3]))
    inputs = ("a:0", (1,)), ("b=c", (1,))
    assert fed("both.npz", *inputs) == [1] and fed("both.npz", *inputs[::-1]) == [2]
    assert fed(["a:0=both.npz:b=c", "b=c=three.npy"], *inputs) == [2]
    assert fed(["three.npy", "both.npz:a:0"], *inputs) == [3]


def test_a_folder_is_read_in_numeric_order(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/.DS_Store").write_bytes(b"junk")
    for number in (10, 2, 1):
        np.save(f"data/s{number}.npy", np.float32([number]))
    assert fed("data", ("x", (1,))) == [1, 2, 10]


def test_raw_bytes_are_the_own_type_or_float32(tmp_path):
    np.int8([1, 2, 3]).tofile("own.bin")
    np.float32([1, 2, 3]).tofile("real.raw")
    assert fed("own.bin", ("x", (3,), *INT8))[0].tolist() == [1, 2, 3]
    assert fed("real.raw", ("x", (3,), *INT8))[0].tolist() == [-8, -6, -4]


def test_layout_transposes_an_array():
    values = np.random.default_rng(0).random((1, 3, 5, 6), np.float32)
    np.testing.assert_array_equal(fed(values, ("x", (1, 5, 6, 3)), layout="nchw")[0], values.transpose(0, 2, 3, 1))
    with pytest.raises(lt.InputError, match="--layout nchw"):
        fed(values, ("x", (1, 5, 6, 3)))


@pytest.mark.parametrize(
    ("tensor", "options", "pixel"),
    [
        (("uint8",), {}, [255, 51, 0]),
        (INT8, {}, [127, -77, -128]),
        (("uint8",), {"bgr": True}, [0, 51, 255]),
        (("float32",), {}, [1, -0.6, -1]),
        (("float32",), {"std": 255}, [1, 0.2, 0]),
        (INT8, {"mean": [245, 50, 0], "std": [10, 1, 1]}, [-8, -8, -10]),
    ],
)
def test_pictures_are_resized_and_normalized(tensor, options, pixel):
    Image.new("RGB", (20, 9), (255, 51, 0)).save("orange.PNG")
    np.testing.assert_allclose(fed("orange.PNG", ("x", (1, 5, 6, 3), *tensor), **options)[0][0, 4, 5], pixel, 1e-6)
    np.testing.assert_allclose(fed("orange.PNG", ("x", (1, 3, 5, 6), *tensor), **options)[0][0, :, 4, 5], pixel, 1e-6)


def test_random_inputs_follow_their_seed():
    first, again, other = (fed(None, ("x", (9,), *INT8), seed=seed, samples=2) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other) and not np.array_equal(*first)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"a": np.ones(2)}, "Input 'b' .* is missing"),
        ({"a": np.ones(2), "b": [0.5, 1]}, "only whole numbers"),
        ({"a": ["x", "y"], "b": [0, 1]}, "needs float32 numbers"),
        ({"a": np.ones((3, 2)), "b": np.ones((2, 2))}, "different numbers of samples"),
        (np.ones(2), "which input"),
        (["a=pickle.npy", "b=pickle.npy"], "never unpickled"),
        (["a=short.raw", "b=short.raw"], "has 3 bytes, but input 'a' is float32 .2. and needs 8"),
        (["a=cut.npy", "b=cut.npy"], "Can't read cut.npy"),
    ],
)
def test_bad_inputs_name_the_cause(tmp_path, given, says):
    np.save("pickle.npy", np.array([{}, {}]))
    np.save("cut.npy", np.ones(2))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-3])
    (tmp_path / "short.raw").write_bytes(b"abc")
    with pytest.raises(lt.InputError, match=says):
        fed(given, ("a", (2,)), ("b", (2,), "int32"))
