"""Mistakes with zero points, scales and signs."""

from dataclasses import replace

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.roles import of, role, slots
from layertap.causes.trial import Mistakes, Trial, real_of_steps
from layertap.graph import Array, Quantization


@family(rank=50)
def of_inputs(trial: Trial) -> Mistakes:
    data, bias = slots(trial) or (None, None)
    unscaled, uncentred = dict[int, Array](), dict[int, Array]()
    for slot, tensor, real in trial.numbers():
        stored, name = trial.stored[slot], role(trial, slot)
        if stored is None or stored.dtype.kind not in "iu" or stored.shape != real.shape:
            continue
        if stored.itemsize <= 2:
            signed = stored.dtype.kind == "i"
            other = stored.view(f"{'u' if signed else 'i'}{stored.itemsize}").astype(np.int64)
            other = other & 15 if tensor.dtype == "int4" else other
            yield f"reads {name} as {'unsigned' if signed else 'signed'}", trial.run({slot: tensor.real(other)})
        if not tensor.quantization or real.dtype.kind != "f":
            continue
        scale, zero = tensor.quantization.spread(stored.shape)
        if slot == bias:
            yield "adds the bias without its scale", trial.run({slot: stored.astype(float)})
            yield "gives the bias the scale of its own tensor", trial.run({slot: tensor.real(stored)})
            continue
        if np.any(zero):
            uncentred[slot] = stored * scale
            yield f"ignores {of(name)} zero point", trial.run({slot: uncentred[slot]})
            yield f"adds {of(name)} zero point instead of subtracting it", trial.run({slot: (stored + zero) * scale})
        if np.ndim(zero) and np.ptp(zero):
            first = (stored - zero.flat[0]) * scale
            yield f"uses the first channel's zero point for all of {name}", trial.run({slot: first})
        yield f"ignores {of(name)} scale", trial.run({slot: stored - zero})
        if tensor.dtype in ("int4", "uint4") and stored.size % 2 == 0:
            swapped = stored.reshape(-1, 2)[:, ::-1].reshape(stored.shape)
            yield f"swaps the two halves of each byte of {name}", trial.run({slot: tensor.real(swapped)})
        if np.ndim(scale):
            words, changed = (
                f"uses the first channel's scale for all of {name}",
                {slot: (stored - zero) * scale.flat[0]},
            )
            yield words, trial.run(changed)
            if bias is not None and (added := trial.real[bias]) is not None and added.size == scale.size:
                # An integer kernel scales the bias along with the sum.
                yield words, trial.run(changed | {bias: added.ravel() * scale.flat[0] / scale.ravel()})
        if trial.output.quantization and trial.output.quantization != tensor.quantization and data is None:
            if trial.output.quantization.per_tensor:
                unscaled[slot] = trial.output.real(stored)
                yield f"doesn't rescale {name} to the output's scale and zero point", trial.run({slot: unscaled[slot]})
            first = next((each for each in trial.operands if each and each.quantization), tensor)
            if first.quantization and first.quantization.per_tensor and first.quantization != tensor.quantization:
                yield f"gives {name} the first input's scale and zero point", trial.run({slot: first.real(stored)})
    if len(unscaled) > 1:
        yield "doesn't rescale its inputs to the output's scale and zero point", trial.run(unscaled)
    if len(uncentred) > 1:
        yield "ignores its inputs' zero points", trial.run(uncentred)


@family(rank=60)
def of_tables(trial: Trial) -> Mistakes:
    """Lookups dequantize only the rows that they pick, so the mistake goes into the tensor's own record."""
    for slot, (tensor, given) in enumerate(zip(trial.layer.inputs, trial.real, strict=True)):
        if (
            tensor
            and tensor.constant
            and (own := tensor.quantization)
            and given is not None
            and given.dtype.kind != "f"
        ):
            name = role(trial, slot)
            for words, other in {
                f"uses the first channel's scale for all of {name}": (
                    own.scale * 0 + own.scale.flat[0],
                    own.zero_point,
                ),
                f"ignores {of(name)} zero point": (own.scale, 0),
            }.items():
                inputs = [*trial.layer.inputs]
                inputs[slot] = replace(tensor, quantization=Quantization(*other, own.axis, own.block))
                yield words, trial.run(inputs=inputs)


@family(rank=70)
def of_output(trial: Trial) -> Mistakes:
    output = trial.output
    if not (output.quantization and output.quantization.per_tensor):
        return
    scale, zero = output.quantization.spread(())
    for words, change in {
        "leaves out the output's zero point": lambda real: real - zero * scale,
        "subtracts the output's zero point instead of adding it": lambda real: real - 2 * zero * scale,
        "ignores the output's scale": lambda real: real * scale,
    }.items():
        yield words, trial.changed(change)
        yield words, trial.before_activation(change)
    if output.dtype in ("int8", "uint8"):
        steps = output.steps(np.asarray(trial.exact.value))
        flipped = np.where(steps > (-0.5 if output.dtype == "int8" else 127.5), steps - 128, steps + 128)
        words = "uint8" if output.dtype == "int8" else "int8"
        yield f"writes its output as {words}, 128 steps off", trial.giving(real_of_steps(output, flipped))
