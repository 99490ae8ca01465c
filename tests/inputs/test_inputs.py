"""Files and arrays as samples."""

import wave

import numpy as np
import pytest
import soundfile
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


TABLE = [[0.5, -1.25, 3.0], [4.0, 1e-3, 6.0]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "0.5,-1.25,3\n4,1e-3,6"),
        ("X.CSV", "\ufeffRecorded today\r\n\r\na;b;c\r\n0,5;-1,25;3\r\n;;\r\n4;1,0E-03;6\r\n"),
        ("x.tsv", "0.5\t-1.25\t3\t\r4\t0.001\t6\t\r".encode("utf-16")),
        ("x.csv", ",0,1,2\n0,0.5,-1.25,3\n1,4,0.001,6\n"),
        ("x.csv", '0,1,2\n"0.5","\u22121.25","3"\n"4","0.001","6"\n'),
        ("x.txt", "[12:00:01] \x1b[32m0.5 -1.25 3\x1b[0m\n[12:00:02] 4 0.001 6\n"),
        ("x.json", "[[0.5, -1.25, 3], [4, 0.001, 6]]"),
        ("x.json", '{"x": [[0.5, -1.25, 3], [4, 0.001, 6]]}'),
    ],
)
def test_text_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    np.testing.assert_allclose(np.concatenate(fed(name, ("x", (1, 3)))), TABLE)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("1,2,3\n4,,6", "line 2: an empty cell"),
        ("1,n/a,3\n4,5,6", "line 1: 'n/a'"),
        ("1,2\n3,4\n5,6", "has shape"),
        (",2,3\n4,5,6", "line 1: an empty cell"),
        ("#DIV/0!,2,3\n4,5,6", "line 1: '#DIV/0!'"),
        ("about 1,2,3\n4,5,6", "line 1: 'about'"),
        ("1,(2.5),3\n4,5,6", "line 1: .2.5. may or may not be negative"),
    ],
)
def test_ambiguous_text_names_the_cause(tmp_path, content, says):
    (tmp_path / "x.csv").write_text(content)
    with pytest.raises(lt.InputError, match=says):
        fed("x.csv", ("x", (1, 3)))


def test_whole_numbers_in_text_are_stored_values_however_spelled(tmp_path):
    for content, stored in (("3, -4", [3, -4]), ("3.0 -4.0", [3, -4]), ("3.5 -4", [-3, -18])):
        (tmp_path / "x.txt").write_text(content)
        assert fed("x.txt", ("x", (2,), *INT8))[0].tolist() == stored


def test_unusual_arrays_give_the_clean_result():
    for variant in (np.asfortranarray(TABLE), np.array(TABLE, ">f4"), np.float64(TABLE)):
        np.save("x.npy", variant)
        (sample,) = fed("x.npy", ("x", (2, 3)))
        assert sample.flags.c_contiguous and sample.tobytes() == np.float32(TABLE).tobytes()


def test_rotated_grey_and_transparent_pictures():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save("rotated.png", exif=exif)
    Image.fromarray(pixels).convert("RGBA").save("alpha.png")
    for name in ("rotated.png", "alpha.png"):
        np.testing.assert_array_equal(fed(name, ("x", (1, 5, 6, 3), "uint8"))[0][0], np.dstack([pixels] * 3))


def test_wav_is_mixed_scaled_and_fitted():
    with wave.open("x.wav", "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.int16([16384, 0, -32768, -32768]).tobytes())
    assert fed("x.wav", ("x", (1, 3)))[0].tolist() == [[0.25, -1, 0]]


def test_hdf5_goes_by_name_position_or_key():
    with pytest.importorskip("h5py").File("x.h5", "w") as file:
        file["value/0"], file["other"] = np.array([1], ">f4"), [2.0]
    assert fed("x.h5", ("x", (1,))) == [1] and fed("x.h5:other", ("x", (1,))) == [2]


def test_an_onnx_tensor_is_read():
    onnx = pytest.importorskip("onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([7])), "input_0.pb")
    assert fed("input_0.pb", ("x", (1,))) == [7]


def test_patterns_and_list_files(tmp_path):
    for number in (10, 2):
        np.float32([number]).tofile(f"s{number}.raw")
    (tmp_path / "list.txt").write_text("# samples\r\ns10.raw\r\n\r\ns2.raw\r\n")
    (tmp_path / "pairs.txt").write_text("b:=s10.raw a:=s2.raw\n")
    assert fed("s*.raw", ("x", (1,))) == [2, 10] and fed("list.txt", ("x", (1,))) == [10, 2]
    assert fed("pairs.txt", ("a", (1,)), ("b", (1,))) == [2]


def test_a_null_in_json_is_no_number(tmp_path):
    (tmp_path / "x.json").write_text("[[1, null, 3]]")
    with pytest.raises(lt.InputError, match="null"):
        fed("x.json", ("x", (1, 3)))


def test_a_large_npz_streams_the_same_values(tmp_path):
    values = np.arange(5 << 20, dtype=np.float32).reshape(5, -1)
    np.savez(tmp_path / "x.npz", x=values)
    np.testing.assert_array_equal(np.concatenate(fed("x.npz", ("x", (1, 1 << 20)))), values)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_wav_of_any_sample_type_gives_the_same_values(subtype):
    soundfile.write("x.wav", [0.5, -0.25, -1], 8000, subtype, format="WAVEX")
    assert fed("x.wav", ("x", (1, 3)))[0].tolist() == [[0.5, -0.25, -1]]


def test_a_wav_without_samples_names_the_cause(tmp_path):
    (tmp_path / "x.wav").write_bytes(b"RIFF\4\0\0\0WAVE")
    with pytest.raises(lt.InputError, match="not a WAV file that can be read"):
        fed("x.wav", ("x", (1, 3)))


@pytest.mark.parametrize("content", ['"0,5","-1,25",3\n', '"[0.5, -1.25, 3]"\n', '"A 5 inch screen\n0.5,-1.25,3\n'])
def test_quotes_in_csv(tmp_path, content):
    (tmp_path / "x.csv").write_text(content)
    assert fed("x.csv", ("x", (1, 3)))[0].tolist() == [TABLE[0]]


def test_a_long_line_with_only_spaces_is_read(tmp_path):
    (tmp_path / "x.txt").write_text("0.25 " * 50_000)
    assert fed("x.txt", ("x", (50_000,)))[0].sum() == 12_500


def test_our_own_bug_is_not_taken_for_a_bad_file(tmp_path, monkeypatch):
    (tmp_path / "x.csv").write_text("1,2,3")
    monkeypatch.setattr("layertap.inputs.text._cells", lambda line, separator: int("bug"))
    with pytest.raises(ValueError, match="bug"):
        fed("x.csv", ("x", (1, 3)))
