"""What `optimize` may do to a graph, and what the runtime is to do with the result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.graph import Layer

_SHAPE_METHODS = {"validate_only": "ValidateOnly", "infer_and_validate": "InferAndValidate"}


@dataclass(kw_only=True)
class OptimizerOptions:
    #: True taps every layer. A collection taps those layers, each given as itself, by name or by index.
    debug: bool | Collection[Layer | str | int] = False
    #: Write a file for each tap instead of printing it: into this folder, or with True into a temporary one.
    debug_to_file: bool | PathLike = False
    reduce_fp32_to_fp16: bool = False
    reduce_fp32_to_bf16: bool = False
    shape_inference: Literal["validate_only", "infer_and_validate"] = "validate_only"
    #: Let declared shapes, and the shapes of inputs, differ in axes of size 1.
    allow_expanded_dims: bool = False
    #: Let backends read the caller's input arrays, and write the caller's output arrays, in place.
    import_enabled: bool = False
    export_enabled: bool = False
    profiling_enabled: bool = False
    #: Options for each runtime, by backend name.
    model_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    simplify: bool = False

    def validate(self) -> None:
        if self.reduce_fp32_to_fp16 and self.reduce_fp32_to_bf16:
            raise InputError("BFloat16 and Float16 optimization cannot be enabled at the same time. Choose one.")
        if self.shape_inference not in _SHAPE_METHODS:
            raise InputError(f"shape_inference can't be {self.shape_inference!r}. Use {' or '.join(_SHAPE_METHODS)}.")

    @property
    def precision(self) -> str:
        """What float32 layers are to compute in."""
        return "float16" if self.reduce_fp32_to_fp16 else "bfloat16" if self.reduce_fp32_to_bf16 else "float32"

    def __str__(self) -> str:
        """Arm NN's text form."""
        values = {
            "ReduceFp32ToFp16": self.reduce_fp32_to_fp16,
            "ReduceFp32ToBf16": self.reduce_fp32_to_bf16,
            "Debug": self.debug,
            "Debug to file": self.debug_to_file,
            "ShapeInferenceMethod": None,
            "ImportEnabled": self.import_enabled,
            "ExportEnabled": self.export_enabled,
            "ProfilingEnabled": self.profiling_enabled,
            "AllowExpandedDims": self.allow_expanded_dims,
        }
        shown: dict[str, object] = {key: int(bool(value)) for key, value in values.items()}
        shown["ShapeInferenceMethod"] = _SHAPE_METHODS.get(self.shape_inference, self.shape_inference)
        lines = ["OptimizerOptions: ", *(f"\t{key}: {value}" for key, value in shown.items()), "\tModelOptions: "]
        for backend, options in self.model_options.items():
            for name, value in options.items():
                text = str(value).lower() if isinstance(value, bool) else value
                lines += [f"\t\tBackend: {backend}", f"\t\t\tOption: {name}", f"\t\t\tValue: {text}"]
        return "\n".join(lines) + "\n"
