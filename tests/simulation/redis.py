"""A Redis in memory. It runs foldline's scripts on Lua 5.1, as the real one does, and knows only their commands."""

import copy
import json
from functools import cache
from hashlib import sha1

from lupa.lua51 import LuaRuntime, lua_type
from redis.exceptions import NoScriptError

_LUA = LuaRuntime(encoding=None)
_LUA.globals()[b"cjson"] = _LUA.table_from({b"decode": lambda text: _LUA.table_from(json.loads(text))})


@cache
def _compiled(script):
    return _LUA.eval(f"function(redis, KEYS, ARGV) {script}\nend".encode())


def _bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def _to_lua(reply):
    if isinstance(reply, list):
        return _LUA.table_from([_to_lua(each) for each in reply])
    return False if reply is None else reply


def _from_lua(value):
    if lua_type(value) == "table":
        return [_from_lua(value[index + 1]) for index in range(len(value))]
    return None if value is False else value


def _within(score, low, high):
    above = score > float(low[1:]) if low.startswith(b"(") else score >= float(low)
    return above and (score < float(high[1:]) if high.startswith(b"(") else score <= float(high))


class Server:
    """Hashes and sorted sets are both dicts. Keys never expire, since no run lasts as long as their margin."""

    def __init__(self):
        self.data = {}
        self.scripts = {}
        self._api = _LUA.table_from({b"call": self._command})

    def snapshot(self):
        return copy.deepcopy(self.data)

    def eval(self, script, count, *arguments):
        self.scripts[sha1(script.encode()).hexdigest()] = script
        arguments = list(map(_bytes, arguments))
        return _from_lua(_compiled(script)(self._api, _to_lua(arguments[:count]), _to_lua(arguments[count:])))

    def evalsha(self, digest, *arguments):
        if digest not in self.scripts:
            raise NoScriptError
        return self.eval(self.scripts[digest], *arguments)

    def unlink(self, *keys):
        return sum(self.data.pop(_bytes(key), None) is not None for key in keys)

    def _command(self, name, key, *arguments):
        if name == b"EXISTS":
            return sum(each in self.data for each in (key, *arguments))
        fields = self.data.setdefault(key, {})
        reply = self._on_key(name, fields, list(map(_bytes, arguments)))
        if not fields:
            del self.data[key]
        return _to_lua(reply)

    @staticmethod
    def _on_key(name, fields, arguments):
        def ranked():
            return sorted(fields, key=lambda member: (fields[member], member))

        def scored(members):
            return [each for member in members for each in (member, b"%.17g" % fields[member])]

        match name, arguments:
            case b"HGET", [field]:
                return fields.get(field)
            case b"HMGET", _:
                return list(map(fields.get, arguments))
            case b"HSET", _:
                return fields.update(zip(arguments[::2], arguments[1::2], strict=True))
            case b"ZADD", _:
                return fields.update(zip(arguments[1::2], map(float, arguments[::2]), strict=True))
            case b"HDEL" | b"ZREM", _:
                return sum(fields.pop(field, None) is not None for field in arguments)
            case b"ZSCORE", [member]:
                return scored([member])[1] if member in fields else None
            case b"ZCOUNT", [low, high]:
                return sum(_within(score, low, high) for score in fields.values())
            case b"ZRANGE", [first, last, *options]:
                members = ranked()[int(first) : int(last) + 1]
                return scored(members) if options == [b"WITHSCORES"] else members
            case b"ZREVRANGEBYSCORE", [high, low, b"WITHSCORES", b"LIMIT", b"0", count]:
                return scored([each for each in ranked()[::-1] if _within(fields[each], low, high)][: int(count)])
            case b"PEXPIRE", [_]:
                return 1
        raise NotImplementedError(f"{name} {arguments}")


class Client:
    def __init__(self, server, process):
        self._server = server
        self._process = process

    def _call(self, name, *arguments):
        return self._process.call("redis", name, lambda: getattr(self._server, name)(*arguments), 3)

    def eval(self, *arguments):
        return self._call("eval", *arguments)

    def evalsha(self, *arguments):
        return self._call("evalsha", *arguments)

    def unlink(self, *keys):
        return self._call("unlink", *keys)

    def ping(self):
        self._process.call("redis", "ping")
