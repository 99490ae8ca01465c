"""What to call a layer's operands."""

from layertap.causes.trial import Trial
from layertap.dialects.quantized import DATA_AND_BIAS

_PRODUCTS = {"MatMul", "BATCH_MATMUL", "CONV_3D_TRANSPOSE", "CUSTOM:Convolution2DTransposeBias"}


def slots(trial: Trial) -> tuple[int, int | None] | None:
    """The data's and the bias's, for a layer that multiplies data by weights in slot 1."""
    operator = trial.layer.operator
    if operator not in DATA_AND_BIAS:
        return (2 if operator == "CONV_3D_TRANSPOSE" else 0, None) if operator in _PRODUCTS else None
    data, bias = DATA_AND_BIAS[operator]
    return data, bias if bias < len(trial.real) and trial.real[bias] is not None else None


def role(trial: Trial, slot: int) -> str:
    tensor, known = trial.operands[slot], slots(trial)
    if known and slot == known[1]:
        return "the bias"
    if known and slot == 1 and tensor and trial.is_fixed(tensor):
        return "the weights"
    moving = [each for each in trial.operands if each and not trial.is_fixed(each)]
    return "the input" if moving == [tensor] else f"input {slot}"


def of(name: str) -> str:
    return name + ("'" if name.endswith("ts") else "'s")
