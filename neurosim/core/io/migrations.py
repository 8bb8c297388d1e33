"""Applies migrations.toml to the names and fields of an older checkpoint."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from neurosim.core.io.archive import IncompatibleCheckpointError
from neurosim.core.io.built_in_names import get_public_module
from neurosim.core.model.component import Component
from neurosim.core.numerics.time_grid import count_ticks
from neurosim.core.util.validation import validate_int

FieldValues = dict[str, Any]


def round_refractory_period(fields: FieldValues) -> None:
    """Version 0.1.0 could round a period of n + ½ steps down, so this keeps the number of steps that it used."""
    if "_follows_dt" not in fields:
        period, dt = fields["refractory"], fields["dt"]
        step_count = np.rint(period / dt)
        fields["refractory"] = np.where(step_count == count_ticks(period, dt), period, step_count * dt)


def convert_spike_ticks(fields: FieldValues) -> None:
    if "ticks" in fields:
        fields.update(times=fields["ticks"] * fields["dt"], _uniform_ticks=fields["ticks"])


#: Each modifies the dictionary of fields, but no value in it, since a component shares those with its initial state.
_CONVERTERS: dict[str, Callable[[FieldValues], None]] = {
    function.__name__: function for function in (round_refractory_period, convert_spike_ticks)
}


@functools.cache
def read_revisions() -> dict[int, dict[str, Any]]:
    """Return the migration table, in the order of its revisions."""
    import tomllib  # Only saving and loading need it.

    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {int(number): table[number] for number in sorted(table, key=int)}


def get_current_revision() -> int:
    return max(read_revisions())


class FieldMigration:
    """The rows of the table that apply to the class `cls`, in order.

    Attributes
    ----------
    added_names
        The current names of the fields that the rows add.
    """

    def __init__(self, cls: type, rows: list[dict[str, Any]]) -> None:
        self._cls, self._rows = cls, rows
        added_names = (
            _rename_field(name, rows[i + 1 :])
            for i, row in enumerate(rows)
            for name in (*row.get("add", ()), *row.get("add_defaults", ()))
        )
        self.added_names = set(filter(None, added_names))

    def get_current_names(self, stored_names: Iterable[str]) -> dict[str, str]:
        """Return the current name of each of `stored_names`, omitting the fields that have been removed."""
        return {name: current_name for name in stored_names if (current_name := _rename_field(name, self._rows))}

    def migrate_fields(self, fields: FieldValues) -> FieldValues:
        """Return the current fields, given the stored `fields`, which are not modified."""
        for row in self._rows:
            if "convert" in row:
                _CONVERTERS[row["convert"]](fields := dict(fields))
            old_fields, fields = fields, {}
            for name, value in old_fields.items():
                if (new_name := _rename_field(name, [row])) in fields:
                    raise IncompatibleCheckpointError(
                        f"{self._cls.__name__} has a field {new_name!r}, which is also the current name of a field "
                        "of its built-in base class. Load it with the version of neurosim that saved it."
                    )
                if new_name:
                    fields[new_name] = value
            for name, default in row.get("add", {}).items():
                if name not in fields:
                    fields[name] = self._create_default(default)
            for name in row.get("add_defaults", ()):
                fields.setdefault(name, getattr(self._cls, name))
        return fields

    def _create_default(self, default: Any) -> Any:
        if isinstance(default, dict):
            return np.zeros(**default)
        # A component stores a number as a 0-d array. Any other object stores the number itself.
        return np.array(default) if issubclass(self._cls, Component) and not isinstance(default, str) else default


def _rename_field(name: str, rows: list[dict[str, Any]]) -> str | None:
    """Return the name of a field after `rows`, or None if one of them removes it."""
    for row in rows:
        if name in row.get("remove", ()):
            return None
        name = row.get("rename", {}).get(name, name)
    return name


class Migration:
    """The revisions that a file with the revision `file_revision` lacks."""

    def __init__(self, file_revision: int) -> None:
        if validate_int("revision", file_revision) > get_current_revision():
            raise IncompatibleCheckpointError(
                f"it has revision {file_revision} of the built-in classes, but this version of neurosim knows "
                f"revisions up to {get_current_revision()}. Upgrade neurosim."
            )
        self._revisions = [revision for number, revision in read_revisions().items() if number > file_revision]
        self._field_migrations: dict[type, FieldMigration] = {}

    def get_current_symbol(self, module: str, name: str) -> tuple[str, str]:
        """Return the current module and qualified name of a stored class or function of neurosim."""
        name, separator, member_name = name.partition(".")
        for revision in self._revisions:
            if new_name := revision.get("names", {}).get(f"{get_public_module(module)}.{name}"):
                module, _, name = new_name.rpartition(".")
        return module, name + separator + member_name

    def get_field_migration(self, cls: type) -> FieldMigration:
        if cls not in self._field_migrations:
            names = {f"{get_public_module(base.__module__)}.{base.__qualname__}" for base in cls.__mro__}
            rows = (item for revision in self._revisions for item in revision.get("fields", {}).items())
            self._field_migrations[cls] = FieldMigration(cls, [row for name, row in rows if name in names])
        return self._field_migrations[cls]
