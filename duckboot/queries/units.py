"""Which tables hold the unit, and in which columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath

from duckboot.request.errors import UsageError, suggestion


class Kind(Enum):
    NAMED = "named"  # by `unit`
    ENTERING = "entering"  # the rows that enter the one aggregation, which then need no identity
    NUMBERED = "numbered"  # the rows of some tables, numbered so that several aggregations draw them alike


@dataclass
class Units:
    """It learns as a query is read, from equalities with the unit. The query is then read again."""

    kind: Kind
    names: tuple[str, ...] = ()  # the unit's columns, in any table that has them
    mapped: Mapping[str, str | None] = field(default_factory=dict)  # by table; None says that it is fixed
    linked: dict[str, dict[int, str]] = field(default_factory=dict)  # by table, the column for each part of the unit
    numbered: list[str] = field(default_factory=list)
    computed: bool = False  # whether no table has the unit, so that a SELECT must work it out

    @property
    def parts(self) -> int:
        return len(self.names) or 1

    @property
    def knowledge(self) -> int:
        """It grows with whatever is learnt."""
        return sum(map(len, self.linked.values())) + len(self.numbered) + self.computed

    def columns_of(self, table: str, columns: Sequence[str]) -> list[str] | None:
        """The unit's columns in a table, if it has them."""
        spelt = {name.lower(): name for name in columns}
        if (key := self._key(table)) is not None:
            name = self.mapped[key]
            if name is not None and name.lower() not in spelt:
                raise UsageError(
                    f"[[unit]] names the column {name!r}, which {table!r} lacks. {suggestion(name, columns)}"
                )
            return None if name is None else [spelt[name.lower()]]
        if self.names and all(name.lower() in spelt for name in self.names):
            return [spelt[name.lower()] for name in self.names]
        links = self.linked.get(table, {})
        return [links[part] for part in range(self.parts)] if len(links) == self.parts else None

    def column_for(self, table: str) -> str | None:
        """The column that `unit` maps a table, a view or a CTE to."""
        key = self._key(table)
        return None if key is None else self.mapped[key]

    def is_fixed(self, table: str) -> bool:
        """Whether `unit` maps it to NULL."""
        key = self._key(table)
        return key is not None and self.mapped[key] is None

    def link(self, origin: tuple[str, str], part: int) -> None:
        table, column = origin
        self.linked.setdefault(table, {}).setdefault(part, column)

    def _key(self, table: str) -> str | None:
        """A table may be named without its schema, and a file without its folder or its extension."""
        path = PurePath(table.lower())
        names = (table.lower(), path.name, path.name.partition(".")[0])
        for key in self.mapped:
            if key.lower() in names or key.lower().rpartition(".")[2] == table.lower():
                return key
        return None
