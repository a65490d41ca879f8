"""A fingerprint changes with all that can change a result, and with nothing else."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from gdbench import usercode
from gdbench.usercode import fingerprint

ORDINARY = """
import abc, collections, dataclasses, enum, functools, logging, os, re, time, typing
from pathlib import Path
from random import random
import numpy as np, pandas as pd, scipy.sparse
from numpy.random import randn
from scipy.special import expit, logsumexp
import helper

STARTED = time.time()
log = logging.getLogger(__name__)
Pair = collections.namedtuple("Pair", "a b")
class Kind(enum.Enum):
    A = 1
@dataclasses.dataclass
class Config(abc.ABC):
    names: frozenset = frozenset({"a", "b", "c", "d"})
    widths: typing.List[int] = dataclasses.field(default_factory=list)
    @property
    def first(self): return self.widths[0]
    @functools.cached_property
    def last(self): return super().__repr__()
@functools.lru_cache
def cached(n): return n + helper.SHIFT
things = [
    Config(), Pair(1, 2), Kind.A, {Kind.A, (1, "x")}, re.compile("a"), Path("data.txt"), log,
    pd.DataFrame({"a": [1.0], "b": ["x"]}), scipy.sparse.eye(3).tocsr(), np.float32(2), expit,
    np.random.default_rng(0), np.arange(12.0).reshape(3, 4)[:, ::2], functools.partial(max, 1),
    np.array(["a", None]), np.ma.masked_less([1, 2], 2), np.linalg.norm, np.vectorize(cached),
]
def f(w):
    import lazy
    return things, cached(1), randn(), random(), logsumexp(w), w in {"x", "y", "z"}, "outputs"
"""


def of_file(name="p.py"):
    names, source = usercode.load(Path(name))
    with source.surroundings():
        return fingerprint(names["f"])


def write(**files):
    for name, text in files.items():
        path = Path(name.replace("__", "/", name.count("__") % 2) + ".py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_an_ordinary_file_has_one_fingerprint_in_every_process():
    write(p=ORDINARY, helper="import time\nSHIFT, NOW = 1, time.time()", lazy="")
    Path("data.txt").write_text("1")
    script = "from test_fingerprint import of_file; print(of_file())"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": path}
    other = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    Path("outputs").mkdir()
    Path("outputs/new").write_text("")
    assert of_file() == of_file() == other.strip()


@pytest.mark.parametrize(
    "files",
    [
        {"p": "import a\ndef f(): return a.g()", "a": "def g(): return VALUE"},
        {"p": "def f():\n import a", "a": "def g():\n from b import c", "b": "c = VALUE"},
        {"p": "def f():\n import k.a", "k__a": "from . import b", "k__b": "c = VALUE"},
        {"p": "import importlib\ndef f(): importlib.import_module('a')", "a": "c = VALUE"},
        {"p": "def f(): return open('a.py').read()", "a": "VALUE"},
        {"p": "def f(i): return open(f'k/{i}.py').read()", "k__a": "VALUE"},
    ],
)
def test_an_edit_to_any_file_that_it_may_use_changes_it(files):
    def with_value(value):
        write(**{name: text.replace("VALUE", value) for name, text in files.items()})
        return of_file()

    assert with_value("1") != with_value("2")
    assert with_value("1") == with_value("1")


@pytest.mark.parametrize(
    "text",
    [
        "def f(): return VALUE",
        "c = VALUE\ndef f(): return [c for _ in 'a']",
        "c = VALUE\ndef f(): return globals()['c']",
        "def f(a=VALUE): pass",
        "def f(*, a=VALUE): pass",
        "f = (lambda c: lambda: c)(np.full(9, VALUE))",
        "f = functools.partial(max, VALUE)",
        "@functools.cache\ndef f(): return VALUE",
        "@np.errstate(all='ignore')\ndef f(): return VALUE",
        "class A:\n c = VALUE\nclass B(A):\n def g(self): pass\nf = B().g",
        "class A:\n def __repr__(s): return ''\n def __getstate__(s): pass\nf = A(); f.c = VALUE",
        "class A:\n __slots__ = 'c'\nf = A(); f.c = VALUE",
        "m = types.ModuleType('m'); m.c = VALUE\ndef g(a): return a.c\ndef f(): return g(m)",
        "f = np.zeros(5_000_000); f[2_500_001] = VALUE",
        "f = np.ma.masked_equal([1, 2], VALUE).copy(); f.fill_value = 0",
        "f = np.zeros((VALUE, 2 // VALUE))",
        "f = np.random.default_rng(VALUE)",
    ],
)
def test_a_value_or_code_in_memory_changes_it(text):
    def with_value(value):
        names = {"__name__": "notebook"}
        exec("import functools, types, numpy as np\n" + text.replace("VALUE", value), names)
        return fingerprint(names["f"])

    assert with_value("1") != with_value("2")
    assert with_value("1") == with_value("1")


def test_what_cannot_be_read_is_never_the_same():
    stream, lock = (number for number in range(3)), threading.Lock()
    assert fingerprint(lambda: stream) != fingerprint(lambda: stream)
    assert fingerprint(lambda: lock) == fingerprint(lambda: lock)


def test_generators_are_found_but_not_the_global_one():
    own, shared = np.random.default_rng(0), np.random.normal
    assert usercode.generators(lambda: (own, shared)) == [own.bit_generator]


@pytest.mark.slow
def test_torch_modules_and_loaders():
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    def network(change=lambda net: None):
        torch.manual_seed(0)
        net = nn.Sequential(
            *(nn.Linear(2, 2), nn.Linear(2, 2), nn.Dropout(0.1), nn.BatchNorm1d(2), nn.LSTM(2, 2)),
            nn.TransformerEncoderLayer(2, 1, 2),
            nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
            nn.LazyLinear(2),
        )
        change(net)
        return net

    def loader(last=0.0, **options):
        return DataLoader(TensorDataset(torch.tensor([1.0, last])), **options)

    makers = [
        network,
        lambda: network(lambda net: net[0].requires_grad_(False)),
        lambda: network(lambda net: net[1].requires_grad_(False)),
        lambda: network(lambda net: setattr(net[2], "p", 0.9)),
        lambda: network(lambda net: net[3].eval()),
        lambda: network(lambda net: net[3].running_mean.add_(1)),
        lambda: network(lambda net: net[0].bfloat16()),
        lambda: network(lambda net: net[0].register_forward_hook(lambda m, x, y: y * 2)),
        lambda: network(lambda net: net[0].register_forward_hook(lambda m, x, y: y * 3)),
        lambda: network(lambda net: net[0].weight.register_hook(lambda g: g * 2)),
        loader,
        lambda: loader(1.0),
        lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(1)),
        lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(2)),
        lambda: loader(collate_fn=lambda rows: rows),
        lambda: torch.eye(3).to_sparse(),
        lambda: (torch.tensor(True), torch.ones(4, 2)[:1, 0], torch.empty(0), torch.relu),
        lambda: (torch.optim.Adam, nn.functional.cross_entropy, torch.device("cpu"), torch.half),
    ]
    first, second = ([fingerprint(make()) for make in makers] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(makers)


@pytest.mark.slow
def test_torchs_default_type_counts():
    import torch

    def build():
        return torch.nn.Linear(2, 1)

    usual = usercode.fingerprint(build)
    torch.set_default_dtype(torch.float64)
    try:
        assert usercode.fingerprint(build) != usual
    finally:
        torch.set_default_dtype(torch.float32)
    assert usercode.fingerprint(build) == usual
