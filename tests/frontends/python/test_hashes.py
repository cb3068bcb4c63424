"""Ranks are forks, and yet a program that counts on the order of a set or on a hash is caught."""

import collections.abc
import ctypes
import dataclasses
import datetime
import enum
import fractions
import functools
import pathlib
import pickle
import random
import re
import sysconfig

import pytest
import torch
import torch.distributed as dist

pytestmark = pytest.mark.ranks(2)

MADE_AT_COLLECTION = {"weight", "bias"}
SHOWS_NO_ORDER = sorted(MADE_AT_COLLECTION)
READ_AT_COLLECTION = {"mean", "variance"}
ITS_ORDER = list(READ_AT_COLLECTION)
BY_HASH = {hash("stored"): "stored"}


class Phase(enum.Enum):
    TRAIN = 1
    TEST = 2


@dataclasses.dataclass(frozen=True)
class Key:
    value: object

    def shard(self):
        return hash(self.value)


@dataclasses.dataclass(frozen=True)
class EagerKey:
    text: str

    def __post_init__(self):
        object.__setattr__(self, "kept", hash(self.text))

    def __hash__(self):
        return self.kept

    def shard(self):
        return hash(self.text)


@dataclasses.dataclass(frozen=True)
class LazyKey:
    text: str

    @functools.cached_property
    def kept(self):
        return hash(self.text)

    def __hash__(self):
        return self.kept


class Mixed:
    """Equal ones work their hash out at different times."""

    def __init__(self, text, kept=None):
        self.text, self.kept = text, kept

    def __hash__(self):
        return self.kept or hash(self.text) ^ 1

    def __eq__(self, other):
        return self.text == other.text


class Text(str):
    def __hash__(self):
        return super().__hash__()


class View(collections.abc.KeysView):
    __hash__ = collections.abc.Set._hash


BY_MIXED = {Mixed("early"): 1}


class Listed(list):
    pass


class Names(set):
    pass


class Name:
    """It stands for its text in a dict, and keeps its hash."""

    def __init__(self, text, kept=None):
        self.text, self.kept = text, kept or hash_of(text)

    def __hash__(self):
        return self.kept

    def __eq__(self, other):
        return self.text == getattr(other, "text", other)


def hash_of(value):
    return hash(value)


def extended(entries):
    (listed := []).extend(entries)
    return listed


def added_to(entries, kind=list):
    listed = kind()
    listed += entries
    return listed


def popped(entries):
    return [entries.pop() for _ in range(len(entries))]


def in_a_handler(entries):
    for _ in range(1):
        try:
            raise KeyError
        except KeyError:
            yield from max([[], [*entries]], key=len) if entries else ()


def as_a_library(source):
    return eval(compile(source, sysconfig.get_path("purelib") + "/library.py", "eval"))


def as_cython_lists(entries):
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
        ("PySequence_List", ctypes.pythonapi)
    )(entries)


def as_cython_loops(entries):
    place, key, its_hash = ctypes.c_ssize_t(), ctypes.c_void_p(), ctypes.c_ssize_t()
    results = [ctypes.byref(one) for one in (place, key, its_hash)]
    while ctypes.pythonapi._PySet_NextEntry(ctypes.py_object(entries), *results):
        yield ctypes.cast(key, ctypes.py_object).value


READERS = {
    "for": lambda entries: [entry for entry in entries],  # noqa: C416
    "list": list,
    "tuple": tuple,
    "star": lambda entries: [*entries],
    "star beside a new list": lambda entries: [] + [*entries],  # noqa: RUF005
    "star of a choice": lambda entries: [*(entries or ())],
    "star in a handler": in_a_handler,
    "star in a library": as_a_library("lambda entries: [*entries]"),
    "Cython's list": as_cython_lists,
    "Cython's loop": as_cython_loops,
    "a class of lists": Listed,
    "+= of such a class": lambda entries: added_to(entries, Listed),
    "arguments": lambda entries: (lambda *all_of: all_of[1:])(0, *entries),
    "extend": extended,
    "+=": added_to,
    "ties": lambda entries: sorted(entries, key=lambda _: 0),
    "fromkeys": dict.fromkeys,
    "__iter__": lambda entries: list(entries.__iter__()),
    "repr": lambda entries: eval(repr(entries).replace("{", "[").replace("}", "]")),
    "__reduce__": lambda entries: entries.__reduce__()[1][0],
    "pop": popped,
}


def of_each_rank(value):
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    dist.all_gather_object(values := [None] * dist.get_world_size(), value)
    return values


def orders_differ(entries, kind=set):
    places = {id(entry): place for place, entry in enumerate(entries)}
    first, second = of_each_rank([places[id(entry)] for entry in kind(entries)])
    return first != second


@pytest.mark.parametrize(
    "order",
    [sorted, pytest.param(iter, marks=pytest.mark.ranks(expect_failure="Mismatch"))],
)
def test_calls_in_the_order_of_a_set(world, order):
    tensors = {"weight": torch.ones(4, device="cuda"), "bias": torch.ones(2, device="cuda")}
    for name in order(set(tensors)):
        dist.all_reduce(tensors[name])


def test_each_reader_of_a_set_sees_the_ranks_own_order():
    for name, read in READERS.items():
        for size in (2, 3, 40):
            entries = {f"{name}{n}" for n in range(size)}
            first_read = list(read(entries))
            assert name == "pop" or first_read == list(entries) == [*entries], name
            first, second = of_each_rank(first_read)
            assert first != second and sorted(first) == sorted(second), name
    first, second = of_each_rank(list(MADE_AT_COLLECTION))
    assert first == second[::-1]


def test_a_set_keeps_its_order_from_collection_and_in_a_copy():
    assert list(READ_AT_COLLECTION) == ITS_ORDER
    for n in range(200):
        entries = {f"a{n}", f"b{n}"}
        assert list(entries) == list(entries.copy())


def test_orders_differ_only_where_real_ranks_could():
    texts = ["a", "b"]
    for make in (str.encode, pathlib.Path, Key, Name, lambda t: (1, t), frozenset, re.compile):
        assert orders_differ(list(map(make, texts))), make
    assert orders_differ(texts, frozenset) and orders_differ(texts, Names)
    assert orders_differ(list(Phase)) and orders_differ([(phase, 1) for phase in Phase])
    assert orders_differ([(1, Key(text)) for text in texts])
    assert not orders_differ([(1, Key(number)) for number in (8, 1, 30)])
    assert orders_differ([memoryview(b"first view"), memoryview(b"second view")])
    for kind in (datetime.date, datetime.datetime):
        assert orders_differ([kind(2020, 1, day) for day in (1, 2)]), kind
    assert not orders_differ([datetime.datetime(2020, 1, d, tzinfo=datetime.UTC) for d in (1, 2)])
    # Their addresses may differ between the ranks already, so a few could agree by chance.
    assert orders_differ([torch.ones(1) for _ in range(30)])
    assert orders_differ([torch.nn.ReLU() for _ in range(30)])
    for make in (int, float, Key, lambda n: (n, ""), lambda n: frozenset([n]), torch.Size):
        values = [[8], [1], [30]] if make is torch.Size else [8, 1, 30]
        assert not orders_differ(list(map(make, values))), make


@pytest.mark.ranks(4)
def test_the_ranks_of_each_row_and_column_differ():
    orders = of_each_rank(list({"a", "b"}))
    assert orders[0] == orders[3] != orders[1] == orders[2]


def test_a_set_stays_right_through_any_changes():
    draw = random.Random(1)
    for names in (4, 30, 3000):
        entries, model = set(), {}
        for _ in range(3000):
            name = f"n{draw.randrange(names)}"
            match draw.randrange(8):
                case 0 | 1 | 2 | 3:
                    entries.add(name)
                    model[name] = True
                case 4:
                    entries.discard(name)
                    model.pop(name, None)
                case 5 if entries:
                    del model[entries.pop()]
                case 6 if len(entries) < 50:
                    frozen = frozenset(entries)
                    assert sorted(frozen) == sorted(model)
                    assert hash(frozen) == hash(frozenset(model))
                    entries = pickle.loads(pickle.dumps(entries))
                case _:
                    assert sorted(entries) == sorted(model)
                    assert all(name in entries for name in model)
            assert (name in entries) == (name in model) and len(entries) == len(model)


def test_a_set_that_changes_in_a_loop_still_raises():
    entries = {"a", "b"}
    with pytest.raises(RuntimeError, match="changed size"):
        for entry in entries:
            entries.add(entry * 2)


def test_hashes_of_texts_differ_and_those_of_numbers_do_not():
    for value in ("weight", b"weight", ("a", 1), Key("a"), Phase.TRAIN, pathlib.Path("a")):
        assert len(set(of_each_rank(hash(value)))) == 2, value
    for value in (Text("own"), Mixed("mixed"), (1, Phase.TEST), frozenset([Key("inner")])):
        assert len(set(of_each_rank(hash(value)))) == 2, value
    in_library = as_a_library("lambda text: hash(text)")
    for number in (Key("a").shard(), EagerKey("b").kept, "c".__hash__(), in_library("d")):
        assert len(set(of_each_rank(number))) == 2
    for value in (3, 2.5, (1, 2), Key(1), ""):
        assert len(set(of_each_rank(hash(value)))) == 1, value


def test_a_hash_of_sets_that_share_their_parts_ends():
    nested = frozenset()
    for _ in range(200):
        nested |= {nested}
    assert len(set(of_each_rank(hash(nested)))) == 1


def test_hashes_agree_within_a_rank():
    assert hash("text") == hash(Name("text")) == hash_of("te" + "xt".lower())
    assert {"text": 1}[Name("text")] == {Key("a"): 1}[Key("a")] == {Phase.TEST: 1}[Phase(2)]
    assert EagerKey("a").kept == LazyKey("a").kept == LazyKey("a").__hash__()
    assert BY_HASH[hash("stored")] == "stored"
    assert functools.cache(id)(Phase.TRAIN) == id(Phase.TRAIN)


def test_equal_objects_find_each_other_wherever_their_hash_was_worked_out():
    assert Name("a", hash("a")) in {"a": 1} and "b" in {Name("b", "b".__hash__())}
    assert Text("c") in {"c"} and hash("c") == "c".__hash__() == hash(Text("c"))
    for text in ("early", "late"):
        assert Mixed(text, hash(text) ^ 1) in {**BY_MIXED, Mixed("late"): 2}
    assert View({"d": 1, "e": 2}) in {frozenset("de")}
    for wrap in (lambda one: (one, 1), lambda one: frozenset([(one, 2)])):
        assert hash(wrap(Name("f"))) == hash(wrap("f")) == hash(wrap(Name("f")))


def test_a_hash_is_a_number_like_any_other():
    for number in (hash(f"k{n}") for n in range(200)):
        assert fractions.Fraction(number) in {number}
    assert len(set(of_each_rank(hash("left") ^ hash("right")))) == 2


def test_what_has_no_hash_still_raises():
    for value in ([], ([], "a"), Key([])):
        with pytest.raises(TypeError, match="unhashable"):
            hash(value)
    with pytest.raises(TypeError, match="expected 0 arguments"):
        "a".__hash__(1)
