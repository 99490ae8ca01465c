"""Runs whose tensors are too large to hold: in pieces, and through a file."""

import resource
import tempfile

import numpy as np
import pytest

import layertap as lt
from layertap.backends.planted import Planted
from layertap.base.errors import WriteError
from layertap.dialects import dialect
from layertap.graph.pages import release
from layertap.probing import probe, tapped_pieces
from layertap.probing.probe import Probe, Suspect

from helpers import blamed, chain, damage_layers, swapped_for
from onnx_models import floats, save

# Layers of constants, a long reach, a sequence, a body that reads from around it, and an output that is read again.
TANGLED = """(float[N,8] x, bool on) => (float[N,8] y, float[N,8] b) {
    v = Neg(w)  a = MatMul(x, v)  b = Tanh(a)  list = SequenceConstruct(a, b)  c = MatMul(b, v)  d = Sin(c)
    e = SequenceAt(list, zero)  f = Add(d, e)
    g = If(on) <then_branch = yes () => (float[N,8] p) { p = Mul(f, a) },
                else_branch = no () => (float[N,8] q) { q = Abs(f) }>
    y = Add(g, x) }"""
ROW = "(float[2,8] x) => (float[2,8] y) { a = Sin(x)  b = Cos(a)  c = Tanh(b)  d = Exp(c)  y = Neg(d) }"


@pytest.fixture
def small_pieces(monkeypatch):
    def lower():
        monkeypatch.setattr(tapped_pieces, "LARGE_BYTES", 0)
        monkeypatch.setattr(tapped_pieces, "PIECE_TENSORS", 2)

    return lower


def watched(backend, damage=lambda graph: None):
    """The backend, and the graphs that it is given."""
    loads = []

    def watch(graph):
        loads.append(graph)
        damage(graph)

    return Planted(backend, watch), loads


def tapped(backend, graph, samples, taps=True, **options):
    with lt.Runtime() as runtime:
        runtime.adopt(backend)
        with Probe(Suspect(runtime, backend.name, lt.OptimizerOptions()), graph, taps, **options) as loaded:
            return [loaded.run(sample) for sample in samples]


def assert_same(runs, expected):
    for values, wanted in zip(runs, expected, strict=True):
        assert values.keys() == wanted.keys()
        for tensor in wanted:
            np.testing.assert_array_equal(values[tensor], wanted[tensor], strict=True)


def test_pieces_give_what_the_whole_gives_and_are_loaded_once(backend, tmp_path, small_pieces):
    graph = lt.load(save(tmp_path / "m.onnx", TANGLED, w=floats(8, 8), zero=np.int64(0)))
    samples = [{"x": floats(rows, 8), "on": np.array(on)} for rows, on in ((2, True), (5, False))]
    suspect, loads = watched(backend("onnxruntime"))
    whole = tapped(suspect, graph, samples)
    assert len(loads) == 1
    small_pieces()
    assert_same(tapped(suspect, graph, samples), whole)
    assert [len(piece.outputs) for piece in loads[1:]] == [2, 2, 2, 2]


def test_a_piece_is_sized_by_what_the_last_one_gave(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(tapped_pieces, "LARGE_COUNT", 1)
    monkeypatch.setattr(tapped_pieces, "PIECE_BYTES", 3 * 64)
    text = "(float[N] x) => (float[M] y) { a = Tile(x, n)  b = Sin(a)  c = Cos(b)  d = Exp(c)  y = Neg(d) }"
    suspect, loads = watched(backend("onnxruntime"))
    tapped(suspect, lt.load(save(tmp_path / "m.onnx", text, n=np.int64([10]))), [{"x": floats(16)}])
    assert [len(piece.operations) for piece in loads] == [3, 1, 1]


def test_some_taps_are_cut_only_on_request_and_only_at_taps(backend, tmp_path, small_pieces):
    small_pieces()
    graph, samples = lt.load(save(tmp_path / "m.onnx", ROW)), [{"x": floats(2, 8)}]
    taps = [graph.operations[0], graph.operations[2]]
    suspect, loads = watched(backend("onnxruntime"))
    assert_same(tapped(suspect, graph, samples, taps, may_cut=True), tapped(suspect, graph, samples, taps))
    assert [len(piece.operations) for piece in loads] == [3, 2, 5]


def test_a_fault_in_a_later_piece_is_named(backend, tmp_path, small_pieces):
    small_pieces()
    suspect, _ = watched(backend("onnxruntime"), lambda graph: damage_layers(graph, {"d": swapped_for("Sin")}))
    result = lt.check(save(tmp_path / "m.onnx", ROW), suspect, floats(2, 8))
    assert [layers for _, layers in blamed(result)] == [[3]]


def test_a_tensor_of_the_wrong_shape_makes_it_run_whole(backend, tmp_path, small_pieces):
    graph, samples = lt.load(save(tmp_path / "m.onnx", ROW)), [{"x": floats(2, 8)}]
    suspect, loads = watched(backend("onnxruntime"), lambda part: damage_layers(part, {"b": swapped_for("ReduceMax")}))
    whole = tapped(suspect, graph, samples)
    small_pieces()
    assert_same(tapped(suspect, graph, samples), whole)
    assert [len(part.operations) for part in loads] == [5, 2, 2, 5]


def test_a_quantized_model_is_not_cut(backend, tmp_path, small_pieces):
    small_pieces()
    text = (
        "(float[8] x) => (float[8] y) { a = Sin(x)  q = QuantizeLinear(a, s)  b = DequantizeLinear(q, s)  y = Cos(b) }"
    )
    graph = lt.load(save(tmp_path / "m.onnx", text, s=np.float32(0.1)))
    suspect, loads = watched(backend("onnxruntime"))
    tapped(suspect, dialect(graph).grouped(graph), [{"x": floats(8)}])
    assert len(loads) == 1


@pytest.fixture
def spill_folder(tmp_path, monkeypatch):
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    return tmp_path / "spill"


def test_large_results_are_mapped_and_leave_no_file(backend, spill_folder, monkeypatch):
    graph, samples = chain("TANH", "EXP", shape=(513, 513)), [{"x": floats(513, 513, seed=seed)} for seed in (0, 1)]
    piped = tapped(backend("xnnpack"), graph, samples)
    monkeypatch.setattr(probe, "SPILL_ABOVE", 2**20)
    mapped = tapped(backend("xnnpack"), graph, samples)
    assert piped[0][graph.outputs[0]].flags.writeable and not mapped[0][graph.outputs[0]].flags.writeable
    assert not list(spill_folder.iterdir())
    release(mapped[0][graph.outputs[0]])
    assert_same(mapped, piped)


def test_no_room_for_the_results_is_said_plainly(spill_folder, monkeypatch):
    monkeypatch.setattr(probe, "SPILL_ABOVE", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with lt.Runtime() as runtime:
        # The worker inherits the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
        try:
            suspect = runtime.backend("xnnpack")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        with pytest.raises(WriteError, match=r"Can't write the model's tensors to .* Make room, or set TMPDIR"):
            tapped(suspect, chain("TANH", shape=(512, 512)), [{"x": floats(512, 512)}])
    assert not list(spill_folder.iterdir())
