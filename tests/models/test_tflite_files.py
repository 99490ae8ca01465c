"""Reading, writing and cutting TFLite files."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layertap as lt
from layertap.graph import cut
from layertap.models.tflite import packing
from layertap.models.tflite.buffers import Buffer
from layertap.models.tflite.writer import to_schema

from helpers import chain, corpus, float_cnn, run, shared_names


def content(value):
    """A schema object as plain data."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.tobytes()
    if isinstance(value, list):
        return [content(each) for each in value]
    return {key: content(each) for key, each in vars(value).items()} if hasattr(value, "Pack") else value


def parsed(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def attachments(path):
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_same(a, b):
    assert a.keys() == b.keys()
    assert all(a[name].tobytes() == b[name].tobytes() for name in a)


@pytest.mark.parametrize("model", shared_names("corpus/tflite/*"))
def test_a_model_written_back_has_the_same_content_and_outputs(shared, backend, tmp_path, model):
    path, feeds = corpus(shared, model)
    copy = tmp_path / "copy.tflite"
    lt.save(lt.load(path), copy)
    assert content(parsed(copy)) == content(parsed(path))
    assert content(lt.load(path).origin.model) == content(parsed(path))
    assert attachments(copy) == attachments(path)
    assert_same(*(run(lt.load(each), backend("xnnpack"), dict(np.load(feeds))) for each in (path, copy)))


def test_weights_are_aligned_read_only_views_of_the_file(tmp_path):
    lt.save(float_cnn(), tmp_path / "m.tflite")
    for layer in lt.load(tmp_path / "m.tflite").operations:
        weights = layer.inputs[1].data
        assert not weights.flags.writeable and not weights.flags.owndata
        assert weights.ctypes.data % 16 == 0


def test_buffers_after_the_flatbuffer_are_read_tapped_and_stay_there(tmp_path, backend):
    model = to_schema(float_cnn())
    for buffer in model.buffers[1:]:
        buffer.offset = 2
    path, copy = tmp_path / "m.tflite", tmp_path / "copy.tflite"
    path.write_bytes(b"".join(packing.pack(model, b"TFL3")))
    lt.save(lt.load(path), copy)
    assert all(buffer.data is None and buffer.offset > 1 for buffer in parsed(copy).buffers[1:])
    feeds = {"x": np.ones((1, 8, 8, 3), np.float32)}
    assert_same(run(lt.load(copy), backend("litert"), feeds), run(float_cnn(), backend("litert"), feeds))
    assert lt.check(copy, backend("xnnpack")).verdict == "ok"
    copy.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(lt.InputError, match="truncated"):
        lt.load(copy)


@pytest.mark.parametrize("block", [None, (2, 4)])
def test_sparse_weights_are_densified(tmp_path, backend, block):
    random = np.random.default_rng(0)
    rows, columns = block or (1, 1)
    tiles = random.normal(size=(8 // rows, 16 // columns, rows, columns)).astype(np.float32)
    kept = random.random(tiles.shape[:2]) < 0.4
    dense = (tiles * kept[..., None, None]).swapaxes(1, 2).reshape(8, 16)
    segments, indices = np.r_[0, np.cumsum(kept.sum(1))].astype(np.int32), np.nonzero(kept)[1].astype(np.uint8)
    levels = [
        schema.DimensionMetadataT(0, len(kept)),
        schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(segments), 3, schema.Uint8VectorT(indices)),
        *(schema.DimensionMetadataT(0, size) for size in block or ()),
    ]
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [0, 1] if block else None, levels)
    sparse = lt.Tensor(
        "w", (8, 16), "float32", constant=Buffer(tiles[kept].reshape(-1).view(np.uint8), "float32", (8, 16), sparsity)
    )
    build = lt.Builder()
    build.output(build.layer("FULLY_CONNECTED", build.input("x", (2, 16)), build.layer("DENSIFY", sparse), None))
    lt.save(build.graph(), tmp_path / "m.tflite")
    np.testing.assert_array_equal(lt.load(tmp_path / "m.tflite").operations[0].inputs[0].data, dense)
    for name in ("litert-ref", "xnnpack"):
        result = lt.check(tmp_path / "m.tflite", backend(name))
        assert [layer.status for layer in result.layers] == ["unobserved", "ok"]


@pytest.mark.parametrize(("dtype", "low", "high"), [("int4", -8, 7), ("uint4", 0, 15), ("int2", -2, 1)])
def test_narrow_weights_and_block_scales_survive_a_file(tmp_path, dtype, low, high):
    values = np.random.default_rng(0).integers(low, high + 1, (3, 7))
    quantization = lt.Quantization([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]], [[1, 0]] * 3, block=(1, 4))
    build = lt.Builder()
    build.output(build.layer("DEQUANTIZE", build.constant(values, dtype, quantization)))
    lt.save(build.graph(), tmp_path / "m.tflite")
    weights = lt.load(tmp_path / "m.tflite").operations[0].inputs[0]
    np.testing.assert_array_equal(weights.data, values)
    assert weights.real(weights.data)[2, [3, 4]] == pytest.approx([(values[2, 3] - 1) * 0.5, values[2, 4] * 0.6])


def test_repeated_and_empty_names_are_told_apart_and_written_back(tmp_path, backend):
    model = to_schema(chain("ABS", "NEG", "SIN"))
    for tensor, name in zip(model.subgraphs[0].tensors, [b"x", b"same", b"same", b""], strict=True):
        tensor.name = name
    path = tmp_path / "m.tflite"
    path.write_bytes(b"".join(packing.pack(model, b"TFL3")))
    assert [layer.tensors for layer in lt.check(path, backend("litert")).layers] == [["same"], ["same#2"], ["tensor#3"]]
    lt.save(lt.load(path), tmp_path / "copy.tflite")
    assert content(parsed(tmp_path / "copy.tflite")) == content(parsed(path))


def test_an_edit_to_a_loaded_graph_reaches_the_runtime(tmp_path, backend):
    lt.save(float_cnn(1), tmp_path / "m.tflite")
    graph = lt.load(tmp_path / "m.tflite")
    graph.operations[0].options["fused_activation_function"] = "NONE"
    assert run(graph, backend("litert"), {"x": np.ones((1, 8, 8, 3), np.float32)})["t0"].min() < 0


def test_a_region_cut_out_gives_what_it_gave_inside(shared, backend, tmp_path):
    path, feeds = corpus(shared, "resnet8_int8")
    graph = lt.load(path)
    front, back = cut(graph, graph.operations[:6]), cut(graph, graph.operations[6:])
    assert len(back.inputs) == 2
    lt.save(back, tmp_path / "back.tflite")
    assert len(parsed(tmp_path / "back.tflite").subgraphs[0].tensors) == len(back.tensors())
    middle = run(front, backend("litert"), dict(np.load(feeds)))
    assert_same(
        run(lt.load(tmp_path / "back.tflite"), backend("litert"), middle),
        run(graph, backend("litert"), dict(np.load(feeds))),
    )


def test_a_cut_keeps_the_bodies_of_its_control_flow(shared, backend):
    graph = lt.load(corpus(shared, "while_loop")[0])
    result = lt.check(replace(cut(graph, graph.operations)), backend("litert"))
    assert result.verdict == "ok"
    assert {layer.subgraph for layer in result.layers} == {0, 1, 2}


def test_every_truncation_is_a_clear_error(tmp_path):
    lt.save(float_cnn(2), tmp_path / "m.tflite")
    whole = (tmp_path / "m.tflite").read_bytes()
    for length in range(0, len(whole) - 16, 7):
        path = tmp_path / f"cut{length}.tflite"
        path.write_bytes(whole[:length])
        with pytest.raises(lt.InputError, match=path.name):
            lt.load(path)
