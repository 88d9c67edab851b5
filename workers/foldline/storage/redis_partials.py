"""One partition's partials in Redis: a hash of entries and a sorted set of deadlines, under one hash tag.

Both keys carry a stamp, the token of the last journal entry applied, since Redis evicts one key at a time. Every script
checks both in the same call as its read or write, so a flush, an eviction, an old snapshot or a late former owner is
always noticed. The keys expire a margin after the last deadline, which only clears away abandoned state.
"""

from collections.abc import Collection, Mapping
from hashlib import sha1
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from redis.exceptions import NoScriptError

from foldline.engine.packing import ENDED, first_deadline
from foldline.storage.redis_client import redis_errors

_FORMAT = 1
_EXPIRY_MARGIN = 7 * 24 * 3600 * 1000
_MOST_KEYS = 20_000

# Entries' keys are MessagePack arrays, so none starts with '#'. The stamp's score keeps it first in the sorted set.
_READ_STAMP = """
local stamp = redis.call('HGET', KEYS[1], '#')
if not stamp then
    stamp = redis.call('EXISTS', KEYS[1], KEYS[2]) == 0 and ''
elseif not redis.call('ZSCORE', KEYS[2], '#' .. stamp) then
    stamp = false
end
"""
_STAMP = _READ_STAMP + "return stamp"

# Lua's unpack fails near 8,000 values, hence the steps.
_CHECKED = f"""{_READ_STAMP}
if stamp ~= ARGV[1] then return false end
local function split(place)
    local texts, joined, at, sub = cjson.decode(ARGV[place]), ARGV[place + 1], 1, string.sub
    for index = 1, #texts do
        local after = at + texts[index]
        texts[index], at = sub(joined, at, after - 1), after
    end
    return texts
end
local function values_of(keys, first)
    local found = {{}}
    for from = first, #keys, 4000 do
        local values = redis.call('HMGET', KEYS[1], unpack(keys, from, math.min(from + 3999, #keys)))
        for index, value in ipairs(values) do
            if value then
                found[#found + 1] = keys[from + index - 1]
                found[#found + 1] = value
            end
        end
    end
    return found
end
"""
_GET = _CHECKED + "return values_of(split(2), 1)"
_PAGE = f"""{_CHECKED}
local due = redis.call('ZCOUNT', KEYS[2], '(-inf', ARGV[4])
local first = 1 + tonumber(ARGV[2])
local last = math.min(first + tonumber(ARGV[3]) - 1, due)
local keys = last >= first and redis.call('ZRANGE', KEYS[2], first, last) or {{}}
return {{values_of(keys, 1), redis.call('ZRANGE', KEYS[2], due + 1, due + 1, 'WITHSCORES')[2] or ''}}
"""
# A script that fails keeps its earlier writes, so the stamp is spoilt first and set last.
_APPLY = f"""{_CHECKED}
local texts = split(5)
local function each(command, key, first, last)
    for from = first, last, 4000 do
        redis.call(command, key, unpack(texts, from, math.min(from + 3999, last)))
    end
end
redis.call('HSET', KEYS[1], '#', '?')
local pairs_end = 2 * tonumber(ARGV[4])
local scores_end = pairs_end + 2 * tonumber(ARGV[4])
each('HSET', KEYS[1], 1, pairs_end)
each('ZADD', KEYS[2], pairs_end + 1, scores_end)
each('HDEL', KEYS[1], scores_end + 1, #texts)
each('ZREM', KEYS[2], scores_end + 1, #texts)
redis.call('ZREM', KEYS[2], '#' .. ARGV[1])
redis.call('ZADD', KEYS[2], '-inf', '#' .. ARGV[2])
redis.call('HSET', KEYS[1], '#', ARGV[2])
local last = tonumber(redis.call('ZREVRANGEBYSCORE', KEYS[2], '+inf', '(-inf', 'WITHSCORES', 'LIMIT', 0, 1)[2] or 0)
local life = string.format('%.0f', math.max(last - tonumber(ARGV[3]), 0) + {_EXPIRY_MARGIN})
redis.call('PEXPIRE', KEYS[1], life)
redis.call('PEXPIRE', KEYS[2], life)
return 1
"""
_DIGESTS = {script: sha1(script.encode()).hexdigest() for script in (_STAMP, _GET, _PAGE, _APPLY)}


class Stale(Exception):
    """Redis does not hold the state that the worker expected."""


class Page(NamedTuple):
    entries: dict[bytes, bytes]
    """Packed, by their first deadline."""
    next_deadline: int | None
    """The earliest that is not before the time asked for."""


class RedisPartials:
    def __init__(self, client: Any, topology: str, projector: str, build_number: int, part: int) -> None:
        self._client = client
        prefix = f"{topology}:{{{projector}:b{build_number}:{part}}}:f{_FORMAT}"
        self._keys = (f"{prefix}:partials", f"{prefix}:deadlines")

    def stamp(self) -> str | None:
        """Empty where there is no state, and None where the two keys disagree."""
        stamp = self._run(_STAMP)
        return None if stamp is None else str(stamp.decode(errors="replace"))

    def wipe(self) -> None:
        with redis_errors():
            self._client.unlink(*self._keys)

    def get(self, stamp: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        return _pairs(self._checked(_GET, stamp, *_joined(keys)))

    def page(self, stamp: str, skip: int, count: int = _MOST_KEYS, before: int | None = None) -> Page:
        """Entries in order of deadline. Unlike a scan, that order is the same after a restart or a failover."""
        found, following = self._checked(_PAGE, stamp, skip, count, "+inf" if before is None else f"({before}")
        return Page(_pairs(found), int(float(following)) if following else None)

    def apply(self, stamp: str, new_stamp: str, changes: Mapping[bytes, bytes], now: int) -> None:
        """Writes committed entries, packed; an empty one is deleted."""
        kept = [key for key, entry in changes.items() if entry != ENDED]
        gone = [key for key, entry in changes.items() if entry == ENDED]
        entries = list(map(changes.__getitem__, kept))
        values = chain.from_iterable(zip(kept, entries, strict=True))
        scores = chain.from_iterable(zip(map(b"%d".__mod__, map(first_deadline, entries)), kept, strict=True))
        self._checked(_APPLY, stamp, new_stamp, now, len(kept), *_joined([*values, *scores, *gone]))

    def _checked(self, script: str, *arguments: Any) -> Any:
        reply = self._run(script, *arguments)
        if reply is None:
            raise Stale
        return reply

    def _run(self, script: str, *arguments: Any) -> Any:
        with redis_errors():
            try:
                return self._client.evalsha(_DIGESTS[script], 2, *self._keys, *arguments)
            except NoScriptError:
                return self._client.eval(script, 2, *self._keys, *arguments)


def _joined(texts: Collection[bytes]) -> tuple[bytes, bytes]:
    """Two arguments for `split`. The client takes ten times as long to send each text as an argument of its own."""
    return msgspec.json.encode(list(map(len, texts))), b"".join(texts)


def _pairs(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
