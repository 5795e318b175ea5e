"""Values as a function's memory: the forms that they take, and the code that loads and stores them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from reflexarc.reflex_engine.translator import arrays
from reflexarc.reflex_engine.translator.context import Context, Identity, usable
from reflexarc.reflex_engine.translator.conversions import as_series
from reflexarc.reflex_engine.translator.errors import TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.forms import Form, Forms, Path, item_starts, join, starts
from reflexarc.reflex_engine.translator.iteration import whole_record
from reflexarc.reflex_engine.translator.scalars import number
from reflexarc.reflex_engine.translator.values import (
    NONE,
    UNBOUND,
    Array,
    Box,
    Choice,
    Kinds,
    Number,
    Record,
    Series,
    Text,
    Value,
    leaves,
    options,
)

_MAX_DEPTH = 4


class Storer:
    """`members` leads to each member of an enum that can be kept. `at` counts slots from the memory's start."""

    def __init__(self, context: Context, members: dict[Path, Box]) -> None:
        self._context, self._code, self._members = context, context.code, members
        self._start = context.code.let("words[base]")

    def forms(self, value: Value, depth: int = 0) -> Forms:
        if depth > _MAX_DEPTH:
            raise TooLarge("what it keeps between steps is nested too deeply")
        with self._code.into([]):  # what is read from a list in the heap on the way is not needed
            return join(*((self._form(option, depth),) for option in options(value)))

    def _form(self, value: Value, depth: int) -> Form:
        self._context.step()
        match usable(value):
            case Number(kinds=kinds):
                return Form("number", tuple(sorted(kinds.possible)))
            case Text(options=frozenset() as texts):
                return Form("text", texts=tuple(sorted(texts)))
            case Array(length=None, containers=()) as array:
                return Form("array", tuple(sorted(array.kinds.possible)), shape=array.shape, writable=array.writable)
            case Box(kind="enum") if paths := [path for path, member in self._members.items() if member is value]:
                return Form("enum", member=paths[0])
            case _ if value in (NONE, UNBOUND):
                return Form("none" if value is NONE else "absent")
        contents = self._contents(value)
        items = tuple(self.forms(item, depth + 1) for item in _items(contents))
        if isinstance(contents, Series):
            return Form("list" if contents.kind == "list" else "tuple", items=items, writable=isinstance(value, Box))
        keys = tuple(key for key in contents.items if isinstance(key, str | int))
        if len(keys) < len(items):
            raise Untranslatable("a dict that is kept between steps needs texts or whole numbers as its keys")
        return Form("dict", keys=keys, items=items, writable=isinstance(value, Box))

    def _contents(self, value: Value) -> Series | Record:
        if isinstance(self._context.open(value), Record):
            return whole_record(self._context, value)
        if (series := as_series(self._context, value)) and not series.fields:
            return series
        if isinstance(value, Text):
            raise Untranslatable("a text from the view or a fact is kept between steps; keep a comparison with it")
        raise Untranslatable(f"{value.label} of this kind cannot be kept between steps in compiled code")

    def identities(self, value: Value, depth: int = 0) -> Iterator[Identity]:
        """The arrays, lists and dicts in a value, once for each time that they occur."""
        for leaf in leaves(value):
            if isinstance(leaf, Array):
                yield from leaf.buffers
            elif isinstance(leaf, Box) and leaf.kind in ("list", "dict") and depth <= _MAX_DEPTH:
                yield leaf
                yield from self.identities(self._context.contents(leaf), depth + 1)

    def _slot(self, at: int) -> str:
        return f"heap[{self._start} + {at}]"

    def _one_of(self, at: int, choices: Iterable[int]) -> str:
        """The code for a slot that says which type a value has. A confined interpreter may have put anything there."""
        slot = self._code.let(self._slot(at))
        self._context.ask_if(*(f"{slot} != {choice}.0" for choice in choices))
        return slot

    def load(self, forms: Forms, at: int) -> Value:
        """A working copy: the memory itself changes only when the function returns."""
        loaded = [self._load_form(form, start) for form, start in zip(forms, starts(forms, at), strict=True)]
        if len(loaded) == 1:
            return loaded[0]
        families = [self._context.family(value) for value in loaded]
        if len(set(families)) < len(families):
            raise Untranslatable("what it keeps between steps takes too many forms")
        position = self._one_of(at, range(len(forms)))
        selector = self._code.let(" + ".join(f"{family} * ({position} == {n}.0)" for n, family in enumerate(families)))
        return Choice(selector, dict(zip(families, loaded, strict=True)))

    def _load_form(self, form: Form, at: int) -> Value:
        context = self._context
        match form.type:
            case "absent" | "none":
                return NONE if form.type == "none" else UNBOUND
            case "text":
                return Text(self._code.let(self._slot(at)), frozenset(form.texts))
            case "enum":
                return self._members[form.member]
            case "number" | "array":
                kinds = Kinds.only(form.kinds[0])
                if len(form.kinds) > 1:
                    kinds = Kinds(
                        frozenset(form.kinds), self._code.let(f"int({self._one_of(at + form.slots - 1, form.kinds)})")
                    )
                if form.type == "number":
                    return number(context, kinds, self._slot(at))
                kept = arrays.packed(kinds, f"{self._start} + {at}", form.shape)
                return replace(arrays.copied(context, kept), writable=form.writable)
        items = tuple(map(self.load, form.items, item_starts(form, at)))
        contents = Record(dict(zip(form.keys, items, strict=True))) if form.type == "dict" else Series(form.type, items)
        return context.new_box(contents) if form.writable and form.type != "tuple" else contents

    def store(self, forms: Forms, value: Value, at: int) -> None:
        families = [form.family for form in forms]
        for option in options(value):
            position = families.index(self.forms(option)[0].family)
            tests = [f"{value.selector} == {self._context.family(option)}"] if isinstance(value, Choice) else []
            with self._code.when(*tests):
                if len(forms) > 1:
                    self._code.add(f"{self._slot(at)} = {position}.0")
                self._store_form(forms[position], option, starts(forms, at)[position])

    def _store_form(self, form: Form, value: Value, at: int) -> None:
        if isinstance(value, Text):
            self._code.add(f"{self._slot(at)} = {value.code}")
        elif isinstance(value, Number | Array) and form.kinds:
            arrays.copy_into(self._context, arrays.packed(value.kinds, f"{self._start} + {at}", form.shape), value)
            if len(form.kinds) > 1:
                self._code.add(f"{self._slot(at + form.slots - 1)} = {value.kinds.code}")
        elif form.items:
            for forms, item, start in zip(
                form.items, _items(self._contents(value)), item_starts(form, at), strict=True
            ):
                self.store(forms, item, start)


def _items(contents: Series | Record) -> tuple[Value, ...]:
    return contents.items if isinstance(contents, Series) else tuple(contents.items.values())
