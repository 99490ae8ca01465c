"""The last step of `fix`: the search had exact integer kernels, and the user's runtime has its default ones."""

from layertap.commands.fix.proof import Measured, Proof
from layertap.graph import Graph
from layertap.passes.unsigned_weights import unsigned_weights
from layertap.results.fix import Change, FixResult

_NOTICEABLE_DB = 0.5
_CAUSE = "this CPU's default kernels saturate on int8 weights"


def with_default_kernels(
    result: FixResult, given: Graph, fixed: Graph | None, default: Proof, suffix: str
) -> Graph | None:
    """The model to write. If the default kernels lose something here, its figures become theirs."""
    exact = result.after if fixed else result.before
    plain = default.of_written(fixed, suffix) if fixed else default.of(given)
    if exact is None or plain is None or plain.figures.sqnr_db > exact.sqnr_db - _NOTICEABLE_DB:
        return fixed
    unsigned, layers = unsigned_weights(fixed or given)
    cured = default.of_written(unsigned, suffix) if layers else None
    if cured is None or cured.figures.sqnr_db < plain.figures.sqnr_db + _NOTICEABLE_DB:
        result.notes.append(f"It loses more than it must, as {_CAUSE}. Set session.x64quantprecision=1 in the runtime.")
        if fixed:
            _record(result, plain)
        return fixed
    if not fixed and plain.excess <= 1:
        return None
    if not fixed:
        result.before = plain.figures
    names = [layer.outputs[0].name for layer in layers]
    description = f"Store the same weights as uint8, as {_CAUSE}"
    numbers, operators = [layer.index or 0 for layer in layers], [layer.operator for layer in layers]
    result.changes.append(Change("weights", numbers, operators, names, description))
    _record(result, cured)
    return unsigned


def _record(result: FixResult, measured: Measured) -> None:
    result.after, result.meets_target = measured.figures, measured.excess <= 1
    if result.meets_target:
        result.reason = None
    else:
        result.reason = result.reason or f"It misses the target, as {_CAUSE}."
