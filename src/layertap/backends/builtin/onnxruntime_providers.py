"""ONNX Runtime's execution providers: those in its own build, and plug-ins. For `onnxruntime.py`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from dataclasses import dataclass, field
from typing import Any

from layertap.backends.plugin import BadOption

CPU = "CPUExecutionProvider"
_ENDING = "ExecutionProvider"
_LIBRARY = re.compile(r".*[/\\].*|.*\.(so|dll|dylib)")
_SOFTWARE_ADAPTER = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
#: A process can register a library only once.
_registered: set[str] = set()

#: Defines `add(options, name, settings)` in a reproducer, as this file does it.
SCRIPT = """\
import importlib.util

if "VK_DRIVER_FILES" in os.environ or "VK_ICD_FILENAMES" in os.environ:
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


def add(options, name, settings):
    short = name.lower().replace("executionprovider", "")
    library = os.path.abspath(name) if os.path.isfile(name) else None
    for module in () if library else ("onnxruntime_ep_" + short, "onnxruntime_" + short):
        if importlib.util.find_spec(module):
            library = importlib.import_module(module).get_library_path()
    if library is None:
        known = [p for p in ort.get_available_providers() if p.lower() == short + "executionprovider"]
        return [(known[0], settings)]
    stem = os.path.basename(library).split(".")[0].split("_")[-1]
    ort.register_execution_provider_library(stem.upper() + "ExecutionProvider", library)
    devices = [device for device in ort.get_ep_devices() if device.ep_metadata.get("library_path") == library]
    options.add_provider_for_devices(devices[:1], settings)
    return []
"""


@dataclass
class Provider:
    #: As ONNX Runtime names it.
    name: str
    settings: dict[str, str] = field(default_factory=dict)
    is_plugin: bool = False
    #: A plug-in's device. One that has none can't be used.
    device: Any = None


def short(name: str) -> str:
    return re.sub(f"(?i){_ENDING}$", "", name.strip())


def with_defaults(name: str, settings: dict[str, str]) -> dict[str, str]:
    """QNN runs nothing until it is told on what."""
    is_qnn = re.search(r"(^|_)qnn(\.|$)", os.path.basename(short(name)).lower())
    if is_qnn and not {"backend_path", "backend_type"} & set(settings):
        return {"backend_type": "htp", **settings}
    return settings


def find(runtime: Any, name: str, settings: dict[str, str]) -> Provider:
    name, settings = name.strip(), with_defaults(name, settings)
    library = os.path.abspath(name) if _LIBRARY.fullmatch(name) else _packaged_library(short(name).lower())
    if library is not None:
        return _plugin(runtime, name, library, settings)
    available = runtime.get_available_providers()
    for provider in available:
        if short(provider).lower() == short(name).lower():
            return Provider(provider, settings)
    raise BadOption(
        f"This ONNX Runtime has no provider {name!r}. It has: {', '.join(map(short, available))}. Install a build or "
        "a plug-in that has it, such as onnxruntime-ep-webgpu or onnxruntime-qnn, or give a plug-in library's path."
    )


def _packaged_library(name: str) -> str | None:
    for module in (f"onnxruntime_ep_{name}", f"onnxruntime_{name}") if name.isidentifier() and name != "cpu" else ():
        if importlib.util.find_spec(module):
            return str(importlib.import_module(module).get_library_path())
    return None


def _registered_as(library: str) -> str:
    """QNN calls itself by this name, and ONNX Runtime's passes know it only as `QNNExecutionProvider`."""
    return os.path.basename(library).split(".")[0].split("_")[-1].upper() + _ENDING


def _plugin(runtime: Any, name: str, library: str, settings: dict[str, str]) -> Provider:
    if library not in _registered:
        # WebGPU lists no device on a machine without a GPU. Whoever names a Vulkan driver means to use it.
        if "VK_DRIVER_FILES" in os.environ or "VK_ICD_FILENAMES" in os.environ:
            os.environ.setdefault(_SOFTWARE_ADAPTER, "1")
        try:
            runtime.register_execution_provider_library(_registered_as(library), library)
        except Exception as error:  # Its errors share no base, and an old release lacks the function.
            reason = " ".join(str(error).split())
            raise BadOption(f"ONNX Runtime can't load the provider {library}: {reason}. Check both versions.") from None
        _registered.add(library)
    for device in runtime.get_ep_devices():
        if device.ep_metadata.get("library_path") == library:
            return Provider(device.ep_name, settings, True, device)
    return Provider(short(os.path.basename(name)), settings, True)


def session(runtime: Any, model: Any, options: Any, providers: list[Provider], **keywords: Any) -> Any:
    """Named in a list, a plug-in would leave everything to the CPU without a word."""
    if not any(provider.is_plugin for provider in providers):
        names, settings = [each.name for each in providers], [each.settings for each in providers]
        return runtime.InferenceSession(model, options, names, settings, **keywords)
    for provider in providers:
        if provider.device is not None:
            options.add_provider_for_devices([provider.device], provider.settings)
        elif not provider.is_plugin and provider.name != CPU:
            options.add_provider(provider.name, provider.settings)
    if not options.has_providers():
        return runtime.InferenceSession(model, options, [CPU], **keywords)
    return runtime.InferenceSession(model, options, enable_fallback=False, **keywords)


def assigned(inference: Any, log: list[str]) -> list[tuple[str, str]]:
    """Each node's provider and name. Releases that lack the call list them in a verbose log, where names may lack."""
    if hasattr(inference, "get_provider_graph_assignment_info"):
        parts = inference.get_provider_graph_assignment_info()
        return [(part.ep_name, node.name) for part in parts for node in part.get_nodes()]
    found = (re.search(r"placed on \[(\w+)\]\. Number of nodes: (\d+)", line) for line in log)
    return [(match[1], "") for match in found if match for _ in range(int(match[2]))]


def hardware(provider: Provider) -> tuple[str | None, str | None]:
    """The device's name and its driver's, as far as ONNX Runtime tells."""
    if provider.device is None:
        return None, None
    device, version = provider.device.device, provider.device.ep_metadata.get("version", "")
    name = device.metadata.get("Description") or f"{device.vendor} {device.type.name}".strip()
    plugin = f"{provider.device.ep_vendor}'s {short(provider.name)} plug-in {version}".strip()
    vulkan = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    if vulkan and "webgpu" in provider.name.lower():
        plugin += f", on {os.path.basename(vulkan)}"
    return f"software on the {name}" if device.type.name == "CPU" else name, plugin


def without_device(provider: Provider) -> str | None:
    if not provider.is_plugin or provider.device is not None:
        return None
    hint = f" For software Vulkan, set {_SOFTWARE_ADAPTER}=1." if "webgpu" in provider.name.lower() else ""
    return f"Its plug-in finds no device on this machine.{hint}"
