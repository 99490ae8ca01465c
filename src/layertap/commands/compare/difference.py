"""How one tensor differs between two dumps, over all their inferences."""

import math
from typing import Any

import numpy as np

from layertap.graph import Array, Tensor
from layertap.judging.distance import aligned
from layertap.judging.maps import view
from layertap.judging.measure import Tolerance
from layertap.results.compare import Row

#: By default: one step for integers, and this share of the tensor's peak for floats.
_STEPS, _SHARE = 1.0, 1e-4


class Difference:
    def __init__(self, name: str, tolerance: Tolerance, tensor: Tensor | None = None) -> None:
        """`tensor` is the model's, if there is a model."""
        self.row, self._tolerance, self._tensor = Row(name), tolerance, tensor
        self._count, self._has_no_figures, self._shows_why = 0, False, False
        #: Of the gaps, and of the products gap * gap, a * a, b * b and a * b.
        self._sums = np.zeros(5)

    def add(self, a: Array, b: Array, blur: tuple[float, float]) -> None:
        """`blur` is what printing may have done to the two together: relative, and absolute."""
        row, other = self.row, aligned(b, a.shape)
        if other is None:
            row.status, row.max_difference = "diverged", math.inf
            row.note = f"shapes {list(a.shape)} and {list(b.shape)}"
            return
        wide = np.complex128 if a.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            x, y = np.ravel(a).astype(wide), np.ravel(other).astype(wide)
            finite = np.isfinite(x) & np.isfinite(y)
            if not (finite | (x == y) | (np.isnan(x) & np.isnan(y))).all():
                row.status, row.note = "diverged", "NaN or infinity in one only"
                self._has_no_figures = True
            elif np.isnan(x).any():
                row.note = row.note or "NaN in both, at the same places"
            x, y = x[finite], y[finite]
            gaps = np.abs(x - y)
            in_steps = self._holds_integers(a, b, x, y)
            allowed = self._allowed_steps() if in_steps else self._allowed_floats(x) + blur[0] * np.abs(x) + blur[1]
            row.unit = "steps" if in_steps else "absolute"
            if (gaps > allowed).any():
                row.status = "diverged"
            self._add_figures(x, y, gaps)
        if self._has_no_figures:
            # Those of the finite values alone would show the two as equal.
            row.max_difference, row.mean_difference, row.sqnr_db, row.cosine = math.inf, math.inf, -math.inf, None

    def look(self, a: Array, b: Array, sample: int, axis: int, cells: int) -> None:
        """Keep maps of the sample in which the tensor differs most."""
        row = self.row
        if row._view is None or (row.max_difference > row._view.error_peak and not self._shows_why):
            self._shows_why = self._has_no_figures
            row._view = view(row.name, row.unit, sample, a, b, None, axis, cells)

    def _holds_integers(self, a: Array, b: Array, x: Array, y: Array) -> bool:
        if self._tensor:
            return not self._tensor.is_float
        if "f" not in (a.dtype.kind, b.dtype.kind):
            return True
        # Text has no type.
        return bool((x.real % 1 == 0).all() and (y.real % 1 == 0).all())

    def _allowed_steps(self) -> float:
        if self._tolerance.steps is not None:
            return self._tolerance.steps
        return _STEPS if self._tensor is None or self._tensor.quantization else 0

    def _allowed_floats(self, x: Array) -> Any:
        atol, rtol = self._tolerance.atol, self._tolerance.rtol
        if atol is None and rtol is None:
            return _SHARE * np.abs(x).max(initial=0)
        return (atol or 0) + (rtol or 0) * np.abs(x)

    def _add_figures(self, x: Array, y: Array, gaps: Array) -> None:
        row, quantization = self.row, self._tensor and self._tensor.quantization
        if quantization and quantization.per_tensor:
            x, y = x - quantization.zero_point.flat[0], y - quantization.zero_point.flat[0]
        self._count += gaps.size
        self._sums += gaps.sum(), gaps @ gaps, np.vdot(x, x).real, np.vdot(y, y).real, np.vdot(x, y).real
        total, noise, own, theirs, shared = self._sums.tolist()
        row.max_difference = max(row.max_difference, float(gaps.max(initial=0)))
        row.mean_difference = total / (self._count or 1)
        if not noise:
            row.sqnr_db = math.inf
        else:
            row.sqnr_db = 10 * math.log10(own / noise) if own / noise > 0 else -math.inf
        row.cosine = shared / math.sqrt(own * theirs) if own * theirs else None
