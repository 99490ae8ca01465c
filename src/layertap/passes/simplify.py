"""The simplifying passes, until none has anything left to do."""

from layertap.graph import Graph
from layertap.passes.cancel_inverse_permutes import cancel_inverse_permutes
from layertap.passes.fold_pad import fold_pad
from layertap.passes.merge_reshapes import merge_reshapes
from layertap.passes.move_permutes_up import move_permutes_up
from layertap.passes.permute_as_reshape import permute_as_reshape
from layertap.passes.runner import run_passes
from layertap.passes.squash_siblings import squash_siblings

PASSES = (squash_siblings, cancel_inverse_permutes, move_permutes_up, permute_as_reshape, merge_reshapes, fold_pad)


def simplify(graph: Graph) -> bool:
    # Any permute that can cancel or move does so before one becomes a reshape, which can do neither.
    changed = False
    while run_passes(graph, *PASSES[:3]) or run_passes(graph, *PASSES[3:]):
        changed = True
    return changed
