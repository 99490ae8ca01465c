"""The repair of a quantized model by its float twin."""

from typing import ClassVar

from layertap.base.errors import InputError
from layertap.commands.fix.mending import Mending
from layertap.commands.fix.proof import Measured
from layertap.commands.fix.repair import Candidate, Task
from layertap.graph import Graph, Tensor
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.diagnosis import SEPARATE, unlike_parts
from layertap.quantization.means.free import SLIGHT
from layertap.quantization.pairing.pair import Pair, is_narrow
from layertap.quantization.rewriting import rewritten
from layertap.quantization.scheme import Edit, Scheme, applied
from layertap.quantization.sites import Float16Site, RangeSite, Site, tensors_of
from layertap.quantization.study import Study
from layertap.results.fix import Change

#: What is left must make this share of the noise that the target allows, to be named as the obstacle.
_OBSTRUCTS = 0.3


def quantized_pair(graphs: list[Graph], names: list[str]) -> Pair:
    model, twin = graphs
    if twin.format != model.format:
        raise InputError(f"{names[1]} is not in the format of {names[0]}. Give the twin as {model.format}.")
    if not is_narrow(model):
        raise InputError(f"{names[0]} is not quantized. Give the quantized model first, and the float one as --float.")
    if any(tensor.quantization for tensor in twin.producers() if tensor not in (*twin.inputs, *twin.outputs)):
        raise InputError(f"{names[1]} is quantized itself. Give the float model that {names[0]} was quantized from.")
    return Pair(model, twin, names[1])


class Requantizing:
    must_improve: ClassVar[bool] = True

    def __init__(self, task: Task, integer_only: bool) -> None:
        self._study = Study(task.pair, task.given, task.numbers, task.suspects, task.fast, task.target_db, task.stack)
        self.comparison, self.trials = self._study.comparison, self._study.trials
        self.numbers = self._study.recording.numbers
        self._integer_only, self._scheme = integer_only, Scheme()
        self._mending: Mending | None = None

    def needless(self, before: Measured | None) -> str | None:
        study = self._study
        if not any(self.comparison.ends):
            return "No output of the model could be paired with one of the twin's. Give a twin with the same outputs."
        if any(isinstance(site, Float16Site) for site in study.sites):
            return (
                "This is a float16 model, which is best made again. Run `layertap fix TWIN --fp16` on its float twin."
            )
        if before and before.excess <= 1 and study.excess(study.shipped) <= 1:
            return f"Every output has {study.goal_db:g} dB already. For a better model, give a higher --target."
        return None

    def candidate(self, aim: float) -> Candidate | None:
        anatomy = self._study.anatomy
        self._mending = self._mending or Mending(self._study, self._integer_only)
        edits, noise = self._mending.edits(aim)
        self._scheme = applied(edits)
        if not edits:
            return None
        changes = [_change(anatomy, edit) for edit in edits]
        return Candidate(rewritten(anatomy, self._scheme), changes, noise <= aim, _interface(anatomy, self._scheme))

    def obstacle(self) -> str:
        study, goal = self._study, f"{self._study.goal_db:g} dB"
        harms = study.harms(study.sites, self._scheme, SLIGHT)
        worst = max(harms, key=harms.__getitem__, default=None)
        if worst and harms[worst] > _OBSTRUCTS and (reason := self._stuck(worst)):
            return reason
        if self._integer_only:
            return f"Integers alone don't reach {goal} on this runtime. Leave --integer-only out, or lower --target."
        if sum(harms.values()) > _OBSTRUCTS:
            return f"No edit that this runtime takes reaches {goal}. Try another with -b, or lower --target."
        return (
            f"No rounding that could be measured explains what is missing from {goal}. "
            "Give more samples, see what `layertap quant` can't match, and test the runtime with `layertap check`."
        )

    def _stuck(self, site: Site) -> str | None:
        """Why this site can't be mended, if that is known."""
        name = repr(tensors_of(site)[0].name)
        if isinstance(site, RangeSite) and site.group.interface:
            end = site.group.interface[0]
            role = "input" if end in self._study.anatomy.graph.inputs else "output"
            if parts := unlike_parts(self._study, site.group):
                return f"The {role} {end.name!r} must stay {end.dtype}. {parts.cause} {SEPARATE}"
            return (
                f"The {role} {end.name!r} must stay {end.dtype}, which is too coarse for it. "
                f"Convert the source model with a float or 16-bit {role}."
            )
        if isinstance(site, RangeSite) and site.group.is_frozen:
            return (
                f"The harm is in {name}, beside a layer that can't be rewritten, such as a recurrent or a custom one. "
                "Quantize the source model again, with the layers that `layertap quant --sensitivity` lists in float."
            )
        assert self._mending
        if any(set(edit.tensors) & set(tensors_of(site)) for edit in self._mending.refused):
            return f"The harm is in {name}, and the runtime has no kernel for more bits there. Try another with -b."
        return None


def _change(anatomy: Anatomy, edit: Edit) -> Change:
    layers = [anatomy.maker[tensor].layer for tensor in edit.tensors if tensor in anatomy.maker]
    numbered = [layer for layer in layers if layer.index is not None]
    return Change(
        edit.kind,
        [layer.index for layer in numbered if layer.index is not None],
        [layer.operator for layer in numbered],
        [tensor.name for tensor in edit.tensors],
        edit.order,
    )


def _interface(anatomy: Anatomy, scheme: Scheme) -> list[str]:
    def described(role: str, tensor: Tensor) -> list[str]:
        old, new = anatomy.shipped(tensor).quantization, scheme.storage(anatomy, tensor).quantization
        return [] if old == new else [f"The {role} {tensor.name!r} now has {new}, where it had {old}."]

    ends = {"input": anatomy.graph.inputs, "output": anatomy.graph.outputs}
    return [line for role, tensors in ends.items() for tensor in tensors for line in described(role, tensor)]
