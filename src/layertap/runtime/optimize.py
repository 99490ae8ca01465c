"""From a graph to a network: rewrites, then a backend for each layer, and debug layers last."""

import contextlib
import functools
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError, LayertapWarning
from layertap.dialects import dialect
from layertap.graph import Graph, Layer
from layertap.passes.add_debug import add_debug, without_debug
from layertap.passes.runner import run_passes
from layertap.runtime.network import Network
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


def optimize(
    graph: Graph, backends: Sequence[str], options: OptimizerOptions | None = None, runtime: Runtime | None = None
) -> Network:
    """Prepare a copy of `graph`, with each layer on the first of `backends` that supports it.

    The backends themselves are asked, through `runtime` if one is given. Each fallback is a `LayertapWarning`.
    """
    with contextlib.ExitStack() as stack:
        runtime = runtime or stack.enter_context(Runtime())
        network = plan(graph, backends, options or OptimizerOptions(), runtime, ask=True, check_shapes=True)
    for message in network.warnings:
        warnings.warn(message, LayertapWarning, stacklevel=2)
    return network


def plan(
    graph: Graph,
    backends: Sequence[str],
    options: OptimizerOptions,
    runtime: Runtime,
    *,
    ask: bool = False,
    check_shapes: bool = False,
) -> Network:
    """`optimize`, with its two slow steps optional. Without `ask`, the first backend gets all that it may take."""
    backends = [backends] if isinstance(backends, str) else list(dict.fromkeys(backends))
    if not backends:
        raise InputError("The list of backends is empty. Name at least one, such as 'xnnpack'.")
    for name in (*backends, *options.model_options):
        entry(name)
    options.validate()
    require_reader(backends, graph.format)
    backends = [name for name in backends if graph.format in entry(name).formats]
    options = with_package_settings(options, graph, backends)
    graph, earlier_taps = without_debug(graph)
    wanted = _wanted_taps(graph, options)
    _rewrite(graph, options, check_shapes)
    notes: list[str] = []
    if ask or options.precision != "float32" or any(map(dialect(graph).only_on_reference, graph.operations)):
        from layertap.runtime.assignment import assign

        notes = assign(graph, backends, options, runtime)
    else:
        for layer in graph.layers:
            layer.backend = backends[0]
    if wanted is None:
        add_debug(graph)
    elif names := wanted | {tensor.name for tensor in earlier_taps}:
        add_debug(graph, {layer for layer in graph.layers if any(tensor.name in names for tensor in layer.outputs)})
    for guid, layer in enumerate(graph.layers):
        layer.guid = guid
    return Network(graph, options, notes)


def with_package_settings(options: OptimizerOptions, graph: Graph, backends: Sequence[str]) -> OptimizerOptions:
    """An nnpackage's settings become options of the backends that take them. The user's own come first."""
    by_backend = dict(options.model_options)
    for name in backends if graph.settings else ():
        if to_options := entry(name).internals.package_options:
            by_backend[name] = {**to_options(graph.settings), **by_backend.get(name, {})}
    return replace(options, model_options=by_backend) if graph.settings else options


def _rewrite(graph: Graph, options: OptimizerOptions, check_shapes: bool) -> None:
    # Passes are imported only when asked for: most runs use none, and start-up is most of a short run.
    if check_shapes:
        from layertap.passes.shapes import settle_shapes

        infer = options.shape_inference == "infer_and_validate"
        run_passes(
            graph, functools.partial(settle_shapes, infer=infer, allow_expanded_dims=options.allow_expanded_dims)
        )
    if options.simplify:
        from layertap.passes.simplify import simplify

        simplify(graph)
    if options.precision != "float32":
        from layertap.passes.to_bf16 import to_bf16
        from layertap.passes.to_fp16 import to_fp16

        run_passes(graph, to_fp16 if options.reduce_fp32_to_fp16 else to_bf16)


def _wanted_taps(graph: Graph, options: OptimizerOptions) -> set[str] | None:
    """The names of the tensors to tap, which rewrites keep; None for all."""
    if options.debug is True or (options.debug is False and options.debug_to_file):
        return None
    chosen: Collection[Layer | str | int] = [options.debug] if isinstance(options.debug, str) else options.debug or ()
    known: dict[str | int | None, Layer] = {layer.name: layer for layer in reversed(graph.layers)}
    known |= {layer.index: layer for layer in graph.operations}
    keys = [choice.name if isinstance(choice, Layer) else choice for choice in chosen]
    for key in keys:
        if key not in known:
            raise InputError(f"The graph has no layer {key!r} to debug. Give a layer's name or its index.")
    return {tensor.name for key in keys for tensor in known[key].outputs}
