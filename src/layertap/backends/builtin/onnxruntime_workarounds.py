"""The other ways to run ONNX Runtime."""

from __future__ import annotations

from layertap.backends.worker.entry import Alternative

LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
#: Its rewrite rules. The log names only the pass that holds them, but each can be switched off by name.
RULES = (
    *("ConvBNFusion", "ConvAddFusion", "ConvMulFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion"),
    *("GemmSumFusion", "GemmTransposeFusion", "DivMulFusion", "FuseReluClip", "NotWhereFusion", "LabelEncoderFusion"),
    *("EliminateIdentity", "EliminateDropout", "EliminateSlice", "CastElimination", "CastChainElimination"),
    *("ExpandElimination", "NoopElimination", "UnsqueezeElimination", "PreShapeNodeElimination"),
    *("ReluQuantRewrite", "ClipQuantRewrite"),
)
_EXACT_INTEGERS = "session.x64quantprecision"


def disabled(options: dict[str, str]) -> list[str]:
    return [name.strip() for name in options.get("disabled_optimizers", "").split(",") if name.strip()]


def without_passes(options: dict[str, str], passes: list[str]) -> Alternative:
    names = [*disabled(options), *passes]
    code = f"ort.InferenceSession(path, disabled_optimizers={names!r})"
    return Alternative((("disabled_optimizers", ",".join(names)),), code=code)


def alternatives(options: dict[str, str]) -> list[Alternative]:
    found = []
    if _EXACT_INTEGERS not in options:
        code = f"options.add_session_config_entry({_EXACT_INTEGERS!r}, '1')"
        found.append(Alternative(((_EXACT_INTEGERS, "1"),), code=code, is_narrow=True))
    lower = list(LEVELS)[: list(LEVELS).index(options.get("level", "all"))]
    for level in reversed(lower):
        code = f"options.graph_optimization_level = ort.GraphOptimizationLevel.{LEVELS[level]}"
        found.append(Alternative((("level", level),), code=code, skips_passes=True))
    if not options.get("providers", "CPU").upper().startswith("CPU"):
        found.append(
            Alternative(backend="onnxruntime", code="ort.InferenceSession(path, providers=['CPUExecutionProvider'])")
        )
    return found
