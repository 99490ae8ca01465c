"""Who ran which layers of a check, in words."""

from collections import defaultdict
from collections.abc import Iterator

from layertap.report.text import count, plain, short, where
from layertap.results.check import CheckResult, Device, LayerResult

_MOST_REASONS = 6


def ran_on(layer: LayerResult) -> str | None:
    if layer.ran_on_untouched in (None, layer.ran_on):
        return layer.ran_on
    return ", and ".join(filter(None, [layer.ran_on, f"{layer.ran_on_untouched} without taps"]))


def idle(device: Device) -> str:
    when = " with taps" if device.taken_untouched else " without taps" if device.taken else ""
    return f"{plain(device.first or '')} took no layer{when}"


def sharing(result: CheckResult) -> Iterator[str]:
    device = result.device
    if device is None or device.first is None:
        return
    first = plain(device.first) if device.was_asked else "The delegate"
    told = [layer for layer in result.layers if layer.ran_on and layer.status != "unobserved"]
    if device.taken == 0:
        # A body is checked as a model of its own, which the device may take although it leaves the real one.
        told = [layer for layer in told if layer.subgraph == result.layers[0].subgraph]
    by_runner = defaultdict(list)
    for layer in told:
        by_runner[layer.ran_on or ""].append(layer)
    own = by_runner.pop(device.first, [])
    others = {
        plain(name) if device.was_asked else "the runtime's own kernels": each for name, each in by_runner.items()
    }
    if own:
        rest = "".join(f"; {name} ran {where(layers)}" for name, layers in others.items())
        yield f"{first} took {len(own)} of {count(len(told), 'layer')}{rest}."
    elif device.taken == 0 or told:
        yield f"{first} took no layer: {' and '.join(others) or 'the CPU'} ran them all."
    else:
        taken = "some layers" if device.taken is None else count(device.taken, "layer")
        untouched = f", and {device.taken_untouched} without taps" if device.taken_untouched != device.taken else ""
        yield f"{first} took {taken}{untouched}. The runtime doesn't tell which."
    only_untouched = [layer for layer in told if layer.ran_on != device.first == layer.ran_on_untouched]
    if only_untouched and device.was_asked:
        yield f"Only without taps does it take {where(only_untouched)}, which only the outputs can tell of."
    only_tapped = [layer for layer in own if layer.ran_on_untouched not in (None, device.first)]
    if only_tapped and device.was_asked:
        yield f"Without taps it doesn't take {where(only_tapped)}."
    if device.was_asked and (others or not own):
        yield from (f"  {short(line, 300)}" for line in (device.reason or "").splitlines()[:_MOST_REASONS])
