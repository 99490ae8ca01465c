"""What was stored keeps opening, and what is public stays. Never change tests/stored: only add to it."""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap import testing
from layertap.cli import main
from layertap.commands.check.options import CheckOptions
from layertap.commands.diff.command import DiffOptions
from layertap.commands.fix.options import FixOptions
from layertap.commands.quant.command import QuantOptions
from layertap.commands.sweep.options import SweepOptions
from layertap.report.exports.json import as_json
from layertap.runtime.loaded import LoadedNetwork

STORED = Path(__file__).with_name("stored")
COMMANDS = {
    "check": ["check", "m.tflite", "-b", "litert-ref"],
    "check-observed": ["check", "m.tflite", "--observed", "capture.npz"],
    "compare": ["compare", "capture.npz", "capture.npz", "--model", "m.tflite"],
    "info": ["info", "m.tflite", "-b", "litert"],
    "quant": ["quant", "m.tflite"],
    "reduce": ["reduce", "m.tflite", "-b", "litert-ref", "-o", "report"],
    "run": ["run", "m.tflite"],
}


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for key, each in pairs for place, leaf in leaves(each, (*path, key)).items()}
    return {path: value}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_result_of_format_1_opens_whole(name):
    path = STORED / f"1/{name}.json"
    again = json.loads(as_json(COMMANDS[name][0], lt.load_result(path)))
    assert leaves(json.loads(path.read_text())).items() <= leaves(again).items()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_key_of_format_1_is_still_written(cli, tmp_path, name):
    for each in ("m.tflite", "capture.npz"):
        (tmp_path / each).write_bytes((STORED / "1" / each).read_bytes())
    stored, now = json.loads((STORED / f"1/{name}.json").read_text()), cli(*COMMANDS[name], "--json", "-").json()
    keys = [{tuple(key for key in path if isinstance(key, str)) for path in leaves(each)} for each in (stored, now)]
    assert keys[0] <= keys[1]


def test_a_capture_of_format_1_opens_whole(cli, tmp_path):
    result = lt.check(STORED / "1/m.tflite", observed=STORED / "1/capture.npz")
    assert ([each.layers for each in result.findings], result.observed.matched) == ([[0]], 2)
    cli("convert", STORED / "1/capture.npz", "-o", "again.npz", status=0)
    old, new = np.load(STORED / "1/capture.npz"), np.load(tmp_path / "again.npz")
    assert all(np.array_equal(old[key], new[key]) for key in old if key != "__layertap__")


def test_a_newer_format_gets_a_clear_message(cli, tmp_path):
    np.savez(tmp_path / "new.npz", __layertap__=json.dumps({"format": "layertap.capture/2"}))
    assert "Upgrade layertap" in cli("convert", "new.npz", "-o", "x.npz", status=2).stderr
    (tmp_path / "new.json").write_text('{"format": "layertap.check/2"}')
    with pytest.raises(lt.InputError, match=r"new\.json has the format 'layertap\.check/2', which is newer"):
        lt.load_result(tmp_path / "new.json")


@pytest.mark.parametrize(("key", "value"), [("samples", "many"), ("model", {}), ("untouched", "never")])
def test_a_value_of_another_kind_gets_a_clear_message(tmp_path, key, value):
    (tmp_path / "r.json").write_text(json.dumps(json.loads((STORED / "1/check.json").read_text()) | {key: value}))
    with pytest.raises(lt.InputError, match=r"r\.json is a damaged result"):
        lt.load_result(tmp_path / "r.json")


def _arguments(name, function):
    yield name
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind == each.POSITIONAL_OR_KEYWORD else "*"
        yield from [f"{name} {place} {each.name}" + "=" * (each.default is not each.empty)] * (each.name != "self")


def public():
    """A line for each name, argument and flag. An argument has its position, and `=` if it may be left out."""
    for name, command in main.commands.items():
        yield from (f"layertap {name} {flag}" for each in command.params for flag in each.opts)
    for function, options in (
        ("check", CheckOptions),
        ("quant", QuantOptions),
        ("fix", FixOptions),
        ("diff", DiffOptions),
        ("sweep", SweepOptions),
    ):
        yield from (f"{function} * {each.name}=" for each in dataclasses.fields(options))
    named = {name: getattr(lt, name) for name in lt.__all__} | {
        f"testing.{name}": getattr(testing, name) for name in testing.__all__
    }
    for name, thing in (named | {"Runtime.load()": LoadedNetwork}).items():
        made_by_users = inspect.isfunction(thing) or name in ("Builder", "OptimizerOptions", "Quantization", "Runtime")
        yield from _arguments(name, thing) if made_by_users else [name]
        members = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())} if inspect.isclass(thing) else ()
        for member in (each for each in members if each[0] != "_"):
            value = getattr(thing, member, None)
            yield from _arguments(f"{name}.{member}", value) if inspect.isfunction(value) else [f"{name}.{member}"]


def test_public_names_arguments_and_flags_stay():
    pinned, now = set((STORED / "public.txt").read_text().splitlines()), set(public())
    assert pinned - now == set()
    assert {line for line in now - pinned if line.startswith("layertap ") or "." not in line.split()[0]} == set(), (
        "pin these"
    )
