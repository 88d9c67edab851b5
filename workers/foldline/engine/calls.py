"""Calling a user's `fold` function: what it is given, and what is accepted back."""

from collections.abc import Callable
from datetime import datetime
from operator import itemgetter
from typing import Any

from foldline.engine.changes import Key
from foldline.errors import BadData
from foldline.topology.plan import Repository
from foldline.topology.types import Row, Type
from foldline.topology.values import copier, from_millis, reader
from foldline.wire.meta import event_id, header_map, stream_name
from foldline.wire.records import POSITION, TIME, TYPE, Meta


class EventMeta:
    """The `meta` of expressions, for Python functions. Both `meta.time` and `meta["time"]` work."""

    __slots__ = ("_meta",)

    def __init__(self, meta: Meta) -> None:
        self._meta = meta

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def id(self) -> str:
        return event_id(self._meta)

    @property
    def time(self) -> datetime:
        return from_millis(self._meta[TIME])

    @property
    def type(self) -> str | None:
        return self._meta[TYPE]

    @property
    def stream(self) -> str | None:
        return stream_name(self._meta)

    @property
    def position(self) -> int:
        return self._meta[POSITION]

    @property
    def headers(self) -> dict[str, str | None]:
        return header_map(self._meta)


def fold_caller(
    function: Callable[..., Any], repository: Repository, message_type: Type
) -> Callable[[Key, Row | None, Row, Meta], Row | None]:
    """The function gets copies, since a batch may be folded again. Its row may leave the key out, but not change it."""
    record = repository.record.type
    copy_row, copy_message = copier(record), copier(message_type)
    check = reader(record, stored=True, strict=True)
    key_fields, key_of = repository.key, itemgetter(*repository.key)
    key_names, is_compound = set(key_fields), len(key_fields) > 1
    name = getattr(function, "__name__", "the fold")

    def call(key: Key, row: Row | None, message: Row, meta: Meta) -> Row | None:
        result = function(copy_row(row) if row else None, copy_message(message), EventMeta(meta))
        if result is None:
            return None
        if not isinstance(result, dict):
            raise BadData(f"{name} returned {type(result).__name__}, not a row (a dict) or None")
        if not result.keys() >= key_names:
            result = dict(zip(key_fields, key, strict=True)) | result
        try:
            checked: Row = check(result)
        except BadData as error:
            raise BadData(f"{name} returned a row that does not fit {repository.record.name}: {error}") from None
        if key_of(checked) != (key if is_compound else key[0]):
            raise BadData(f"{name} changed the row's key ({', '.join(key_fields)})")
        return checked

    return call
