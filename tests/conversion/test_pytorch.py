"""PyTorch modules as the source. .ci/full runs these in an environment that has PyTorch."""

import copy

import numpy as np
import pytest
from mutants import mutant

import layertap as lt
from layertap.testing import assert_same

pytestmark = [pytest.mark.full, pytest.mark.pytorch]


@pytest.fixture
def models():
    import torch_models

    return torch_models


@pytest.fixture
def block(models):
    models.torch.manual_seed(0)
    module = models.nn.Sequential(
        models.nn.ReLU(inplace=True), models.Block(4, 8), models.nn.Dropout(), models.Block(8, 8)
    )
    return module.eval(), models.torch.randn(2, 4, 8, 8)


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_a_real_export_passes_and_planted_changes_are_found(models, tmp_path, name):
    module, inputs = getattr(models, name)()
    for dynamo in (False, True):
        assert_same(module, path := models.export(module, inputs, tmp_path / "m.onnx", dynamo), inputs)
    lt.record(module, inputs, tmp_path / "run.npz")
    graph, found = lt.load(path), 0
    for seed in range(20):
        changed, (planted,) = mutant(graph, inputs, seed)
        findings = lt.diff(tmp_path / "run.npz", changed).findings
        found += [planted in each.layers and len(each.layers) <= 4 for each in findings] == [True]
    assert found >= 19


def test_a_module_in_training_mode_is_named_and_left_as_it_was(models, block, tmp_path):
    module, x = block
    path = models.export(module, {"input": x.clone()}, tmp_path / "m.onnx", dynamo=False)
    module[1].bn2.train()
    before, given, random = copy.deepcopy(module.state_dict()), x.clone(), models.torch.get_rng_state()
    result = lt.diff(module, path, x)
    assert [each.source[-1] for each in result.findings] == ["1.bn2"]
    assert "training mode (1.bn2)" in result.notes[0]
    module.train()
    lt.record(module, x, tmp_path / "run.npz")
    assert "training mode" in lt.diff(tmp_path / "run.npz", path).notes[0]
    assert all(values.equal(before[name]) for name, values in module.state_dict().items())
    assert x.equal(given) and random.equal(models.torch.get_rng_state())
    assert all(each.training and not each._forward_hooks and not each._forward_pre_hooks for each in module.modules())


def test_inputs_may_be_arrays_a_file_or_left_out(models, block, tmp_path):
    module, x = block
    path = models.export(module, {"input": x.clone()}, tmp_path / "m.onnx", dynamo=False)
    np.save(tmp_path / "x.npy", x.numpy())
    for inputs in (x.numpy(), (x,), {"as_exported": x}, tmp_path / "x.npy", None):
        assert_same(module, path, inputs)
    assert lt.check(path, source=module, inputs=x).blame.conversion == "ok"
    assert_same(models.torch.jit.trace(module, x.clone()), path, x)


def test_a_module_that_fails_keeps_no_hook_and_leaves_no_file(block, tmp_path):
    module, x = block
    with pytest.raises(RuntimeError, match="channels"):
        lt.record(module, x[:, :3], tmp_path / "run.npz")
    assert not any(each._forward_hooks for each in module.modules()) and not [*tmp_path.iterdir()]


def test_a_recording_opens_with_plain_numpy(block, tmp_path):
    module, x = block
    lt.record(module, x, tmp_path / "run.npz")
    arrays = np.load(tmp_path / "run.npz")
    assert np.array_equal(arrays["input"], x) and (arrays["1.conv1"] < 0).any() and "1.relu#2" in arrays
    assert np.allclose(arrays["output_0"], module(x).detach(), atol=1e-6)
