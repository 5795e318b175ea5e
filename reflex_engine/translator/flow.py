"""Follows the view and the captured values through any function, whether or not it can be compiled.

Each expression stands for the set of things that it may be. The order of statements is ignored, and the
function is gone through until the sets stop growing, so the result errs only toward "it may".
"""

import ast
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from reflexarc.reflex_engine.translator import captured
from reflexarc.reflex_engine.translator.captured import Captured, Function, Source, parts
from reflexarc.reflex_engine.translator.sources import MUTATING_METHODS, FunctionNode, local_names, parse

ViewPath = tuple[str, ...]  # the keys that lead from the view to a part of it
Place = tuple[int, object]  # a captured value, and one of its attributes or keys (None: any of them)

_MAX_STEPS = 200_000
_GROUPS = {(), *((key,) for key in ("was", "unchanged", "age", "command", "sensed", "facts"))}
_WRITING_FUNCTIONS = ("setattr", "delattr", "next", "copyto", "put", "place", "putmask", "fill_diagonal")
_ALIASING_FUNCTIONS = frozenset(
    {"zip", "enumerate", "reversed", "sorted", "iter", "next", "getattr", "vars", "list", "tuple", "dict"}
    | {"asarray", "atleast_1d", "atleast_2d", "ravel", "reshape", "transpose", "squeeze", "flip"}
)
_COPYING_METHODS = ("copy", "astype", "tolist", "flatten")


@dataclass(eq=False)
class _Scope:
    function: Function
    names: ChainMap[str, set["Thing"]]
    returned: set["Thing"] = field(default_factory=set)


@dataclass(frozen=True)
class _Closure:
    node: FunctionNode
    scope: _Scope


# A captured value's index, a part of the view, a text, a function defined on the way, or None for all else.
Thing = int | ViewPath | str | _Closure | None
Things = set[Thing]


class Flow:
    """What calling `values[root]` with the view may read and write."""

    def __init__(self, values: Sequence[Captured], root: int = 0) -> None:
        self.paths: set[ViewPath] = set()  # the parts of the view that it reads
        self.opened: set[ViewPath] = set()  # those of which it may read any part
        self.required: dict[ViewPath, tuple[str, int]] = {}  # those that must exist, with file and line
        self.tested: set[str] = set()  # the keys that it looks for with `in`
        self.read: set[Place] = set()
        self.written: set[Place] = set()
        self._values = values
        self._scopes: dict[tuple[object, ...], _Scope] = {}
        self._stored: dict[int, Things] = defaultdict(set)
        self._active: set[FunctionNode] = set()
        self._site: ast.AST | None = None
        self._steps = self._guards = 0
        self._grew = True
        try:
            while self._grew:
                self._grew = False
                self.required.clear()
                self._escape(self._call({root}, [{()}], {}))
        except (RecursionError, SyntaxError, MemoryError):
            self.required.clear()
            self._give_away({root, ()})

    def writes_what_is_read_by(self, other: "Flow") -> bool:
        read = {index for index, _ in other.read}
        return any(
            index in read and (key is None or not other.read.isdisjoint([(index, key), (index, None)]))
            for index, key in self.written
        )

    def _grow(self, known: Things, more: Things) -> None:
        if not more <= known:
            known |= more
            self._grew = True

    def _reach(self, things: Iterable[Thing]) -> set[int]:
        found: set[int] = set()
        pending = [thing for thing in things if isinstance(thing, int)]
        while pending:
            if (index := pending.pop()) not in found:
                found.add(index)
                pending.extend(parts(self._values[index]))
        return found

    def _escape(self, things: Things) -> None:
        """Note that these are used whole."""
        self.opened.update(thing for thing in things if isinstance(thing, tuple))
        self.read.update((index, None) for index in self._reach(things))
        for thing in things:
            if isinstance(thing, _Closure) or (isinstance(thing, int) and self._is_callable(thing)):
                self._call({thing}, [], {})

    def _is_callable(self, index: int) -> bool:
        return isinstance(self._values[index], Function | captured.Bound)

    def _give_away(self, things: Things) -> None:
        """Note that code which cannot be seen gets these, and may change them."""
        self.opened.update(thing for thing in things if isinstance(thing, tuple))
        reached = self._reach(things)
        self.read.update((index, None) for index in reached)
        self._write(set(reached), None, {None})

    def _write(self, owners: Things, key: object, things: Things) -> None:
        for owner in owners:
            if isinstance(owner, int) and self._is_mutable(self._values[owner]):
                self.written.add((owner, key))
                self._grow(self._stored[owner], things | {None})

    @staticmethod
    def _is_mutable(entry: Captured) -> bool:
        match entry:
            case captured.Numbers():
                return not entry.is_scalar
            case captured.Items():
                return entry.kind != "tuple"
        return isinstance(entry, captured.Pairs | captured.Instance | captured.Variable | captured.Opaque)

    def _call(self, callees: Things, arguments: list[Things], keywords: dict[str, Things]) -> Things:
        results: Things = set()
        given: Things = set().union(*arguments, *keywords.values())
        for callee in callees:
            match self._values[callee] if isinstance(callee, int) else callee:
                case _Closure(node, scope):
                    results |= self._enter(node, scope.function, scope, arguments, keywords)
                case Function(source=Source(problem="")) as entry:
                    results |= self._enter(parse(entry.source.text), entry, None, arguments, keywords)
                case Function() as entry:
                    self._call_unseen(entry, given)
                    results.add(None)
                case captured.Bound() as entry:
                    bound: dict[str, Things] = {name: {index} for name, index in entry.keywords.items()}
                    leading: list[Things] = [{index} for index in entry.arguments]
                    results |= self._call({entry.function}, leading + arguments, bound | keywords)
                case captured.Instance(attributes={"__call__": method}):
                    results |= self._call({method}, arguments, keywords)
                case captured.Library(name):
                    self._escape(given)
                    member = getattr(getattr(self._site, "func", None), "attr", name.rpartition(".")[2])
                    self._write(keywords.get("out", set()), None, set())
                    if member in _WRITING_FUNCTIONS and arguments:
                        self._write(arguments[0], None, set())
                    results |= {None, *(self._reach(given) if member in _ALIASING_FUNCTIONS else ())}
                case _:
                    self._escape(given)
                    results.add(None)
        return results

    def _call_unseen(self, function: Function, given: Things) -> None:
        """Call a function without source, of which only the bytecode's summary is known."""
        everything = given | set(parts(function))
        self._write({function.variables.get(name) for name in function.source.assigns}, None, set())
        self.opened.update(thing for thing in given if isinstance(thing, tuple))
        reached = self._reach(everything)
        self.read.update((index, None) for index in reached)
        helpers = [entry for index in reached if isinstance(entry := self._values[index], Function)]
        if function.source.mutates or any(entry.source.mutates or entry.source.assigns for entry in helpers):
            self._give_away(everything)

    def _enter(
        self,
        node: FunctionNode,
        function: Function,
        outer: _Scope | None,
        arguments: list[Things],
        keywords: dict[str, Things],
    ) -> Things:
        key = (node, id(function), outer, self._site)
        if key not in self._scopes:
            own: dict[str, Things] = {name: set() for name in local_names(node)}
            self._scopes[key] = _Scope(function, outer.names.new_child(own) if outer else ChainMap(own))
        scope = self._scopes[key]
        positional = [parameter.arg for parameter in node.args.posonlyargs + node.args.args]
        given = dict(zip(positional, arguments, strict=False)) | keywords
        for name in positional + [parameter.arg for parameter in node.args.kwonlyargs]:
            default = None if outer else function.defaults.get(name)
            self._grow(scope.names[name], given.pop(name, {default}))
        for extra in [*arguments[len(positional) :], *given.values()]:
            self._give_away(extra)
        if node in self._active:  # a recursive call, whose arguments the outer call has not seen
            self._give_away(set().union(*arguments, *keywords.values()))
            return {None}
        self._active.add(node)
        if isinstance(node, ast.Lambda):
            self._grow(scope.returned, self._visit(node.body, scope))
        else:
            for statement in node.body:
                self._visit(statement, scope)
        self._active.discard(node)
        return set(scope.returned) or {None}

    def _visit(self, node: ast.AST, scope: _Scope) -> Things:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise RecursionError
        match node:
            case ast.Constant(value):
                return {value if isinstance(value, str) else None}
            case ast.Name(name, ast.Load()):
                if name in scope.names:
                    return set(scope.names[name]) or {None}
                return self._part({scope.function.variables.get(name)}, None)
            case ast.Subscript(ctx=ast.Load()):
                return self._subscript(self._visit(node.value, scope), node.slice, scope, required=True)
            case ast.Attribute(ctx=ast.Load()):
                return self._part(self._visit(node.value, scope), node.attr)
            case ast.Call():
                return self._visit_call(node, scope)
            case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
                self.tested.update(self._texts(self._visit(left, scope)) or ())
                self._subscript(self._visit(right, scope), left, scope, required=False)
            case ast.IfExp(test, body, orelse):
                self._escape(self._visit(test, scope))
                return self._visit(body, scope) | self._visit(orelse, scope)
            case ast.Lambda() | ast.FunctionDef():
                self._visit(node.args, scope)
                if isinstance(node, ast.FunctionDef):
                    self._assign(ast.Name(node.name), {_Closure(node, scope)}, scope)
                return {_Closure(node, scope)}
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._visit_comprehension(node, scope)
            case ast.BoolOp() | ast.Tuple() | ast.List() | ast.Dict() | ast.Starred():
                return {None, *self._reach(self._use(ast.iter_child_nodes(node), scope))}
            case ast.NamedExpr(target, value):
                self._assign(target, things := self._visit(value, scope), scope)
                return things
            case _:
                self._visit_statement(node, scope)
        return {None}

    def _visit_statement(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.Return(ast.expr() as value):
                self._grow(scope.returned, self._visit(value, scope))
            case ast.Assign(targets, value):
                things = self._visit(value, scope)
                for target in targets:
                    self._assign(target, things, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._visit(value, scope), scope)
            case ast.AugAssign(target, _, value):
                self._use([value], scope)
                old = self._visit(type(target)(**{**vars(target), "ctx": ast.Load()}), scope)
                self._escape(old)
                self._write(old, None, set())
                self._assign(target, {None}, scope)
            case ast.For(target, source, body, orelse):
                self._assign(target, self._elements(source, scope), scope)
                self._use(body + orelse, scope)
            case ast.Try():
                self._guards += 1
                self._use(ast.iter_child_nodes(node), scope)
                self._guards -= 1
            case ast.Name() | ast.Attribute() | ast.Subscript():  # deleted, or the target of a `with`
                self._assign(node, {None}, scope)
            case _:
                self._use(ast.iter_child_nodes(node), scope)

    def _use(self, nodes: Iterable[ast.AST], scope: _Scope) -> Things:
        things: Things = set().union(*(self._visit(node, scope) for node in nodes))
        self._escape(things)
        return things

    def _visit_comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, outer: _Scope
    ) -> Things:
        targets = (name for clause in node.generators for name in ast.walk(clause.target))
        own: dict[str, Things] = {name.id: set() for name in targets if isinstance(name, ast.Name)}
        scope = self._scopes.setdefault((node, outer), _Scope(outer.function, outer.names.new_child(own)))
        for number, clause in enumerate(node.generators):
            self._assign(clause.target, self._elements(clause.iter, scope if number else outer), scope)
            self._use(clause.ifs, scope)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return {None, *self._reach(self._use(results, scope))}

    def _visit_call(self, node: ast.Call, scope: _Scope) -> Things:
        if isinstance(node.func, ast.Attribute):
            owners, method = self._visit(node.func.value, scope), node.func.attr
            if method == "get" and node.args and not any(map(self._has_attributes, owners)):
                default = self._use(node.args[1:], scope)
                return self._subscript(owners, node.args[0], scope, required=False) | default | {None}
            callees = self._part(owners, method)
            for owner in owners:
                is_opaque = isinstance(owner, int) and isinstance(self._values[owner], captured.Opaque)
                if (method in MUTATING_METHODS or is_opaque) and not self._has_attributes(owner):
                    self._write({owner}, None, set())
            aliases = (
                set() if method in _COPYING_METHODS else self._reach(o for o in owners if not self._has_attributes(o))
            )
        else:
            callees, aliases = self._visit(node.func, scope), set()
        arguments = [self._visit(argument, scope) for argument in node.args]
        keywords = {keyword.arg or "**": self._visit(keyword.value, scope) for keyword in node.keywords}
        if any(isinstance(argument, ast.Starred) for argument in node.args):  # positions are unknown
            arguments = [set().union(*arguments)] * len(arguments)
        self._site = node
        return self._call(callees, arguments, keywords) | aliases

    def _has_attributes(self, thing: Thing) -> bool:
        return isinstance(thing, int) and isinstance(self._values[thing], captured.Instance | captured.Library)

    def _elements(self, node: ast.expr, scope: _Scope) -> Things:
        if isinstance(node, ast.Tuple | ast.List):
            return set().union(*(self._visit(item, scope) for item in node.elts))
        owners = self._visit(node, scope)
        is_dict = any(isinstance(o, int) and isinstance(self._values[o], captured.Pairs) for o in owners)
        return self._part(owners, None) | ({None} if is_dict else set())

    def _texts(self, things: Things) -> list[str] | None:
        """The texts that a key may be, unless it may be something else."""
        entries = [self._values[thing] if isinstance(thing, int) else thing for thing in things]
        keys = [entry.value if isinstance(entry, captured.Constant) else entry for entry in entries]
        texts = [key for key in keys if isinstance(key, str)]
        return texts if len(texts) == len(keys) else None

    def _subscript(self, owners: Things, key: ast.expr, scope: _Scope, required: bool) -> Things:
        texts = self._texts(self._use([key], scope))
        groups = {o for o in owners if isinstance(o, tuple)} if texts is not None else set()
        results = self._part(owners - groups, texts[0] if texts and len(texts) == 1 else None, by_key=True)
        for path in ((*group, text) for group in groups for text in texts or ()):
            self.paths.add(path)
            is_group = path in _GROUPS or (len(path) == 2 and path[1] == "sensed" and path[0] != "facts")
            results.add(path if is_group else None)
            if required and not self._guards and len(groups) == len(texts or ()) == 1:
                source = scope.function.source
                self.required.setdefault(path, (source.filename, source.line + key.lineno - 2))
        return results

    def _part(self, owners: Things, key: str | None, by_key: bool = False) -> Things:
        """What an attribute or an item of these may be. With no key, any of them."""
        results: Things = set()
        for owner in owners:
            if not isinstance(owner, int):
                self.opened.update([owner] if isinstance(owner, tuple) else [])
                results.add(None)
                continue
            results |= self._stored.get(owner, set())
            match entry := self._values[owner]:
                case captured.Library():
                    results.add(owner)
                case captured.Instance() if key is not None and not by_key:
                    self.read.add((owner, key))
                    results |= self._attribute(entry.attributes.get(key))
                case captured.Pairs() if key is not None and by_key:
                    self.read.add((owner, key))
                    items = zip(entry.keys, entry.items, strict=True)
                    results |= {item for at, item in items if self._texts({at}) == [key]} or {None}
                case captured.Variable() | captured.Items() | captured.Pairs() if key is None:
                    self.read.add((owner, None))
                    results.update(parts(entry))
                case _:  # such as a slice of an array, which is still that array
                    self._escape({owner})
                    results |= {None, *self._reach([owner])}
        return results

    def _attribute(self, index: int | None) -> Things:
        entry = None if index is None else self._values[index]
        if isinstance(entry, captured.Bound) and entry.kind == "property":
            return self._call({index}, [], {})
        return {index}

    def _assign(self, target: ast.expr, things: Things, scope: _Scope) -> None:
        if isinstance(target, ast.Name) and target.id in scope.names:
            self._grow(scope.names[target.id], things)
            return
        self._escape(things)
        match target:
            case ast.Name(name):
                self._write({scope.function.variables.get(name)}, None, things)
            case ast.Attribute(owner, attribute):
                self._write(self._visit(owner, scope), attribute, things)
            case ast.Subscript(owner, key):
                texts = self._texts(self._use([key], scope))
                self._write(self._visit(owner, scope), texts[0] if texts and len(texts) == 1 else None, things)
            case _:
                for part in ast.iter_child_nodes(target):
                    if isinstance(part, ast.expr):
                        self._assign(part, {None, *self._reach(things)}, scope)
