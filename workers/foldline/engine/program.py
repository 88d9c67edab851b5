"""A projector compiled to Python: one loop over events, and a function for each told command and timeout.

The generated module has a single function, `bind`, which closes these over one batch and one partition. A failure ends
the loop, which can be called again for the rest. The functions take `(message, meta, cause, why)`: `cause` is the index
of the event being folded, by which its effects are undone if it fails, and `why` names the correlation that led here,
for the ids of outlet commands. Partials are written last, when nothing can fail any more. Users' text enters the code
only through `repr` and compiled expressions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from types import TracebackType
from typing import Any

from foldline.engine import partials
from foldline.engine.calls import fold_caller
from foldline.engine.packing import Packing
from foldline.engine.partials import DEDUPE, DISCARDED, FIELDS
from foldline.engine.rows import UNKNOWN, NoRow
from foldline.engine.source import Function, dict_of, tuple_of
from foldline.engine.sums import Summed, bounds, first_row, is_summable
from foldline.errors import BadData
from foldline.topology.plan import Action, Clause, Correlation, Expr, Place, Projector, Schema, Tell, Topology, Write
from foldline.topology.types import Field, Type
from foldline.topology.values import blank, from_millis, reader
from foldline.wire.columns import as_tuples
from foldline.wire.meta import event_id, header_map, stream_name
from foldline.wire.records import AT, POSITION, STREAM, TIME, TYPE, View

_META = {
    "meta_id": "event_id(meta)",
    "meta_time": f"from_millis(meta[{TIME}])",
    "meta_type": f"meta[{TYPE}]",
    "meta_stream": "stream_name(meta)",
    "meta_position": f"meta[{POSITION}]",
    "meta_headers": "header_map(meta)",
}
_HELPERS = {
    **{name: getattr(partials, name) for name in ("pack", "choose", "latest", "opened", "joined", "ended")},
    **{helper.__name__: helper for helper in (event_id, header_map, stream_name, from_millis)},
    "UNKNOWN": UNKNOWN,
}
_FILENAME = "<foldline projector>"

Handler = Callable[..., Any]
_Values = list[tuple[str, str]]
"""Names of fields, and the variables that hold their values."""
_Line = tuple[str, Place | None]


class Program:
    def __init__(self, topology: Topology, projector: Projector) -> None:
        self.topology = topology
        self.projector = projector
        generator = _Generator(topology, projector)
        lines = generator.module()
        self.source = "\n".join(text for text, _ in lines)
        self._places = [place for _, place in lines]
        self.handles = frozenset(generator.picks)
        self.view: View = lambda type, group: as_tuples(group, generator.picks.get(type or "", ()))
        """Events as the loop takes them."""
        self.reads = frozenset(generator.reads)
        """The repositories whose rows it may have to load."""
        self.summed = generator.summed()
        """The repositories that only ever get sums added, whatever their rows hold."""
        self.reads_meta = generator.reads_meta
        self.outlets = frozenset(generator.outlets)
        exec(compile(self.source, _FILENAME, "exec"), generator.globals)
        self.bind: Callable[..., tuple[Handler, dict[str, Handler]]] = generator.globals["bind"]
        """Gives the loop, and the handlers of timeouts by correlation."""

    def place_of(self, traceback: TracebackType | None) -> Place | None:
        """The line of the topology that was running when an error was raised."""
        place = None
        while traceback:
            if traceback.tb_frame.f_code.co_filename == _FILENAME:
                place = self._places[traceback.tb_lineno - 1] or place
            traceback = traceback.tb_next
        return place


def _sum_checker(field: Field) -> Callable[[Any], Any]:
    read = reader(field.type, stored=True)

    def check(total: Any) -> Any:
        try:
            return read(total)
        except BadData as error:
            raise BadData(f"the sum in {field.name} does not fit: {error}") from None

    return check


def _reads_row(*expressions: Expr | None) -> bool:
    return any(expression and "row" in expression.reads for expression in expressions)


def _fields(key: _Values, new: _Values) -> str:
    """The fields of the partial in `old`, or else of one that has only its key, with new ones laid over them."""
    return f"{dict_of(new, f'old[{FIELDS}]')} if old else {dict_of([*key, *new])}"


def _unpack(function: Function, key: str, entry: str) -> None:
    function.line(f"if {entry} and {entry}.__class__ is bytes: {entry} = entries[{key}] = unpack({key}, {entry})")


class _Generator:
    def __init__(self, topology: Topology, projector: Projector) -> None:
        self._topology = topology
        self._projector = projector
        self.globals = {**topology.namespace, **_HELPERS, "unpack": Packing(projector).unpack}
        self.reads = {name for name in projector.updates if topology.repositories[name].unique}
        self.picks: dict[str, tuple[str, ...]] = {}
        """The types of event that it handles, with the fields that it reads."""
        self._lines: list[_Line] = []
        self._commands: dict[tuple[str, str], tuple[str, bool]] = {}
        """Each handler's name, and whether it looks at its meta."""
        self.outlets: set[str] = set()
        self._functions = 0
        self.reads_meta = bool(projector.correlations or projector.dedupe)
        self._summed = {name: Summed(topology.repositories[name]) for name in projector.updates}
        self._not_summed = set(self.reads)

    def summed(self) -> dict[str, Summed]:
        return {name: each for name, each in self._summed.items() if each.fields and name not in self._not_summed}

    def module(self) -> list[_Line]:
        self._event_loop()
        timeouts = [(name, self._timeout_handler(spec)) for name, spec in self._projector.correlations.items()]
        head = [
            "entries, clock, absent = partials.entries, partials.clock, () if partials.complete else None",
            "find, remember, lookup, send = entries.get, changes.before.setdefault, batch.lookup, batch.send",
        ]
        for index, name in enumerate(self._projector.updates):
            rows = f"batch.rows[{name!r}]"
            put = "put" if name in self.reads else "put_unread"
            head.append(f"get{index}, put{index}, where{index} = {rows}.known.get, {rows}.{put}, {rows}.where")
            head.append(f"want{index} = {rows}.wanted[{self._topology.repositories[name].key!r}].add")
            head.append(f"totals{index} = {rows}.totals")
        body = [
            *((text, None) for text in head),
            *self._lines,
            (f"return fold_events, {dict_of(timeouts)}", None),
        ]
        return [("def bind(batch, partials, changes, want):", None), *(("    " + text, place) for text, place in body)]

    def _constant(self, value: object) -> str:
        name = f"constant{len(self.globals)}"
        self.globals[name] = value
        return name

    def _define(self, function: Function) -> str:
        self._functions += 1
        name = f"handler{self._functions}"
        self._lines += [
            (f"def {name}({function.message}, meta, cause, why):", None),
            *self._body(function, 1, "return"),
        ]
        return name

    def _body(self, function: Function, depth: int, ending: str) -> list[_Line]:
        if "lookup" in function.reads:
            self.reads.update(self._projector.updates)
            self._not_summed.update(self._projector.updates)
        self.reads_meta |= function.reads_meta
        prelude = [(f"{variable} = {source}", None) for variable, source in _META.items() if variable in function.reads]
        return [("    " * depth + text, place) for text, place in [*prelude, *function.lines, (ending, None)]]

    # Handlers

    def _event_loop(self) -> None:
        lines: list[_Line] = [
            ("def fold_events(pending):", None),
            ("    why = ''", None),
            ("    for cause, event, name, meta in pending:", None),
        ]
        clauses = [name for correlation in self._projector.correlations.values() for name in correlation.on]
        for name in dict.fromkeys([*self._projector.on, *clauses]):
            handler = self._event_handler(name)
            self.picks[name] = tuple(handler.picks)
            lines += [(f"        if name == {name!r}:", None), *self._body(handler, 3, "continue")]
        self._lines += lines

    def _event_handler(self, event_type: str) -> Function:
        function = Function("event", self._topology.events[event_type].type)
        last_steps = self._dedupe(function, self._projector.dedupe) if self._projector.dedupe else []
        self._actions(function, self._projector.on.get(event_type, ()))
        for correlation in self._projector.correlations.values():
            if event_type in correlation.on:
                last_steps += self._clause(function, correlation, correlation.on[event_type])
        function.place = None
        for text in last_steps:
            function.line(text)
        return function

    def _timeout_handler(self, correlation: Correlation) -> str:
        types = partials.field_types(correlation)
        function = Function("partial", Type("record", fields={name: Field(name, types[name]) for name in types}))
        self._actions(function, correlation.on_timeout)
        return self._define(function)

    def _deliver(self, function: Function, schema: Schema, to: Iterable[str], meta: str, why: str) -> None:
        """Hands over the command in `told`. The source in `meta` runs only for a receiver that looks at it."""
        for target in to:
            if target in self._topology.outlets:
                self.outlets.add(target)
                call, looks = f"send({target!r}, {self._constant(schema)}, ", True
            else:
                handler, looks = self._command_handler(target, schema)
                call = f"{handler}("
            function.reads |= {"meta"} if looks else set()
            function.line(f"{call}told, {meta if looks else None}, cause, {why})")

    def _command_handler(self, repository: str, schema: Schema) -> tuple[str, bool]:
        if (repository, schema.name) not in self._commands:
            handler = Function("command", schema.type)
            self._actions(handler, self._topology.repositories[repository].commands[schema.name])
            self._commands[repository, schema.name] = self._define(handler), handler.reads_meta
        return self._commands[repository, schema.name]

    # Correlations

    def _dedupe(self, function: Function, window: int) -> list[str]:
        function.reads.add("meta_id")
        function.line(f"id_key = pack(({DEDUPE!r}, meta_id))")
        function.line("seen = find(id_key, absent)")
        with function.block("if seen is None"):
            function.line("want(id_key)")
            function.line("seen = ()")
        _unpack(function, "id_key", "seen")
        with function.block(f"if seen and choose(seen, meta[{AT}], {window})"):
            function.line("batch.duplicates += 1")
            function.line("continue")
        return [
            "remember(id_key, seen)",
            f"entries[id_key] = opened(seen, {{}}, True, (*meta[:{STREAM}], None, None, None), clock, {window})",
            "changes.ids += 1",
        ]

    def _clause(self, function: Function, correlation: Correlation, clause: Clause) -> list[str]:
        """Generates the clause up to its new entry, and gives the lines that store that."""
        key, entry, after, done = (function.variable(stem) for stem in ("key", "entry", "after", "done"))
        sees_partial = clause.when is not None and "partial" in clause.when.reads
        function.place = clause.place
        function.line(f"{after} = {done} = None")
        with function.only_if(None if sees_partial else clause.when):
            values = function.values(clause.key)
            function.line(f"{key} = pack({tuple_of([repr(correlation.name), *(value for _, value in values)])})")
            function.line(f"{entry} = find({key}, absent)")
            with function.block(f"if {entry} is None"):
                function.line(f"want({key})")
            with function.block("else"):
                _unpack(function, key, entry)
                function.line(f"old = choose({entry}, meta[{AT}], {correlation.window}) if {entry} else None")
                if sees_partial or any("partial" in each.reads for each in (clause.set or {}).values()):
                    function.line(f"partial = {_fields(values, [])}")
                with function.only_if(clause.when if sees_partial else None):
                    self._join(function, correlation, clause, values, (entry, after, done))
        return [
            f"if {after} is not None: remember({key}, {entry}); entries[{key}] = {after}",
            f"if {done}: batch.completed += 1",
        ]

    def _join(
        self,
        function: Function,
        correlation: Correlation,
        clause: Clause,
        key: _Values,
        variables: tuple[str, str, str],
    ) -> None:
        entry, after, done = variables

        def keep(discarded: bool) -> None:
            if discarded:
                function.line(f"fields = {_fields(key, [])}")
            joined = f"joined({entry}, old, fields, {discarded}, meta)"
            opened = f"opened({entry}, fields, {discarded}, meta, clock, {correlation.window})"
            function.line(f"{after} = {joined} if old else {opened}")

        if clause.set is None:
            keep(True)
            return
        with function.block(f"if old and old[{DISCARDED}]"):
            keep(True)
        with function.block("else"):
            function.line(f"fields = {_fields(key, function.values(clause.set))}")
            awaited = [f"{name!r} in fields" for name in correlation.required if name not in clause.set]
            with function.block(f"if {' and '.join(awaited) or 'True'}"):
                function.line(f"told = {self._yielded(correlation)}")
                self._deliver(function, correlation.yields, correlation.to, "latest(old, meta)", repr(correlation.name))
                function.line(f"{after}, {done} = ended({entry}, old), True")
            with function.block("else"):
                keep(False)

    def _yielded(self, correlation: Correlation) -> str:
        fields = correlation.yields.type.fields
        certain = {*correlation.key, *correlation.required}
        if certain == fields.keys():
            return "fields"
        return dict_of(
            (name, f"fields[{name!r}]" if name in certain else f"fields.get({name!r}, {self._constant(blank(field))})")
            for name, field in fields.items()
        )

    # Actions

    def _actions(self, function: Function, actions: Iterable[Action]) -> None:
        for action in actions:
            function.place = action.place
            with function.block(f"for item in {function.value(action.each)}") if action.each else nullcontext():
                if isinstance(action, Tell):
                    self._tell(function, action)
                else:
                    self._write(function, action)

    def _tell(self, function: Function, action: Tell) -> None:
        with function.only_if(action.when):
            function.line(f"told = {dict_of(function.values(action.fields))}")
            self._deliver(function, action.command, action.to, "meta", "why")

    def _write(self, function: Function, action: Write) -> None:
        repository = self._topology.repositories[action.repository]
        record = repository.record.type.fields
        index = self._projector.updates.index(action.repository)
        row_condition = action.when if _reads_row(action.when) else None
        whole = action.verb == "delete" or (
            action.verb == "upsert" and len(action.key) + len(action.values) == len(record)
        )
        is_sum = (
            action.verb == "add"
            and not action.where
            and not _reads_row(action.when, *action.values.values())
            and action.values
            and all(is_summable(record[name]) for name in action.values)
        )
        if not is_sum:
            self._not_summed.add(action.repository)
        with function.only_if(None if row_condition else action.when):
            if action.where:
                self.reads.add(action.repository)
                wanted = tuple_of(value for _, value in function.values(action.where))
                with function.block(f"for key, row in where{index}({tuple(action.where)!r}, {wanted})"):
                    self._change(function, action, index, row_condition, [])
                return
            key = function.values(action.key)
            key_tuple = tuple_of(value for _, value in key)
            if whole and not _reads_row(action.when, *action.values.values()):
                values = dict([*key, *function.values(action.values)])
                row = "None" if action.verb == "delete" else dict_of((name, values[name]) for name in record)
                function.line(f"put{index}(({key_tuple}, {row}, cause))")
                return
            self.reads.add(action.repository)
            if is_sum:
                with function.block(f"if totals{index} is not None"):
                    self._total(function, action, index, key_tuple if len(key) > 1 else key[0][1])
            with function.block(
                f"{'elif' if is_sum else 'if'} (row := get{index}(key := {key_tuple}, UNKNOWN)) is UNKNOWN"
            ):
                function.line(f"want{index}(key)")
            with function.block("elif row" if action.verb in ("update", "delete") else "else"):
                if _reads_row(action.when, *action.values.values()):
                    function.line(f"row = row or {self._constant(no_row(repository.record.type))}")
                self._change(function, action, index, row_condition, key)

    def _total(self, function: Function, action: Write, index: int, key: str) -> None:
        function.line(f"total = totals{index}[{key}]")
        for name, amount in function.values(action.values):
            place = self._summed[action.repository].place(name)
            function.line(f"total[{place + 1} if {amount} < 0 else {place}] += {amount}")

    def _change(self, function: Function, action: Write, index: int, condition: Expr | None, key: _Values) -> None:
        """Generates the write to `row`, which is false where there is none."""
        repository = self._topology.repositories[action.repository]
        record = repository.record.type.fields
        with function.only_if(condition):
            if action.fold:
                call = self._constant(fold_caller(action.fold, repository, function.message_type))
                message = function.picking(function.message)
                function.reads.add("meta")
                if message == "partial":
                    message = f"{self._constant(dict.fromkeys(function.message_type.fields))} | partial"
                new = f"{call}(key, row, {message}, meta)"
            elif action.verb == "delete":
                new = "None"
            else:
                values = function.values(action.values)
                start = {name: blank(field) for name, field in record.items()}
                if action.verb == "add":
                    start = first_row(repository)
                    values = [(name, self._sum(record[name], amount)) for name, amount in values]
                function.line(f"base = row or {dict_of(key, self._constant(start))}")
                new = dict_of(values, "base")
            function.line(f"put{index}((key, {new}, cause))")

    def _sum(self, field: Field, amount: str) -> str:
        """Both terms fit the field, so a sum within its bounds needs no other check."""
        check, current, type = self._constant(_sum_checker(field)), f"base[{field.name!r}]", field.type
        total = f"({current} or 0) + {amount}" if type.nullable else f"{current} + {amount}"
        if limits := bounds(type):
            low, high = map(self._constant, limits)
            total = f"(total if {low} <= (total := {total}) <= {high} else {check}(total))"
        else:
            total = f"{check}({total})"
        return f"({current} if {amount} is None else {total})" if type.nullable else total


def no_row(record: Type) -> NoRow:
    return NoRow({name: field.default for name, field in record.fields.items()})
