"""Checks dashboards against the models of Grafana's Foundation SDK, and prints a line for each fault.

The SDK's own decoder drops unknown fields and takes any value, so this walks the models' annotations instead.
"""

import enum
import functools
import importlib
import json
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path

from grafana_foundation_sdk.models import dashboard, prometheus, units

Json = dict[str, typing.Any]
UNITS = {value for name, value in vars(units).items() if not name.startswith("_") and isinstance(value, str)}


class SqlQuery(typing.TypedDict):
    """The SDK has no model of a Postgres query."""

    refId: str
    editorMode: typing.Literal["code"]
    format: typing.Literal["table", "time_series"]
    rawQuery: typing.Literal[True]
    rawSql: str


QUERIES = {"prometheus": prometheus.Dataquery, "grafana-postgresql-datasource": SqlQuery}


@functools.cache
def fields(model: type) -> dict[str, object]:
    """The model's types by JSON key. Encoding an instance whose values are their own names reveals the keys."""
    hints = typing.get_type_hints(model)
    if typing.is_typeddict(model):
        return hints
    instance = object.__new__(model)
    vars(instance).update({name: name for name in hints})
    return {key: hints[name] for key, name in instance.to_json().items()}


def faults(value: object, wanted: object, at: str) -> Iterator[str]:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (typing.Union, types.UnionType):
        candidates = [it for it in arguments if it is not types.NoneType or value is None]
        yield from min((list(faults(value, it, at)) for it in candidates), key=len)
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, arguments[0], f"{at}[{index}]")
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from faults(item, arguments[1], f"{at}.{key}")
    elif isinstance(value, dict) and (hasattr(wanted, "to_json") or typing.is_typeddict(wanted)):
        yield from model_faults(value, fields(wanted), at)
    elif not is_scalar_of(value, wanted):
        yield f"{at}: {value!r} is not a {wanted}"


def model_faults(value: Json, known: dict[str, object], at: str) -> Iterator[str]:
    for key, item in value.items():
        yield from faults(item, known[key], f"{at}.{key}") if key in known else [f"{at}.{key}: no such field"]


def is_scalar_of(value: object, wanted: object) -> bool:
    if typing.get_origin(wanted) is typing.Literal:
        return value in typing.get_args(wanted)
    if isinstance(wanted, enum.EnumType):
        return value in [member.value for member in wanted]
    return wanted is object or type(value) is wanted or (type(value), wanted) == (int, float)


def panel_faults(panel: Json, at: str) -> Iterator[str]:
    """The SDK leaves open what depends on the panel's type and data source, so that is filled in here."""
    if panel["type"] == "row":
        yield from model_faults(panel, fields(dashboard.RowPanel) | {"panels": object}, at)
        for inner in panel["panels"]:
            yield from panel_faults(inner, inner["title"])
        return
    plugin = importlib.import_module(f"grafana_foundation_sdk.models.{panel['type'].replace('-', '')}")
    query = QUERIES[panel["datasource"]["type"]]
    yield from model_faults(panel, fields(dashboard.Panel) | {"options": plugin.Options, "targets": list[query]}, at)
    known = fields(dashboard.FieldConfig) | {"custom": getattr(plugin, "FieldConfig", None)}
    for config in field_configs(panel["fieldConfig"]):
        yield from model_faults(config, known, f"{at}.fieldConfig")
        unit = config.get("unit", "none")
        if unit not in UNITS and not unit.startswith("suffix:"):
            yield f"{at}: {unit!r} is not a unit"


def field_configs(source: Json) -> Iterator[Json]:
    """The defaults, then each overridden property in the same form."""
    yield source["defaults"]
    for override in source["overrides"]:
        for setting in override["properties"]:
            path = reversed(setting["id"].split("."))
            yield functools.reduce(lambda inner, key: {key: inner}, path, setting["value"])


def dashboard_faults(board: Json) -> Iterator[str]:
    yield from model_faults(board, fields(dashboard.Dashboard) | {"panels": object}, "dashboard")
    for panel in board["panels"]:
        yield from panel_faults(panel, panel["title"])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for fault in dashboard_faults(json.loads(Path(name).read_text())):
            print(f"{Path(name).name}: {fault}")
