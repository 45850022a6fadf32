"""The fingerprint on code as researchers write it. `«old|new»` is an edit between two runs."""

import functools
import re
import sys
from fractions import Fraction
from types import ModuleType

import jax
import numpy as np
import pytest

import mushin
from mushin import multirun
from mushin.engine.fingerprint import content

LINEN = """
import flax.linen as nn
class Net(nn.Module):
    width: int = 2
    def __call__(self, x): return x
"""
CACHE = "CACHE = {}\ndef data(): return CACHE.setdefault(0, 1)\n"


@pytest.fixture
def run_both(monkeypatch):
    """Runs the code before and after its edit. Returns how often the task was called."""

    def run(source, result, value="None", module="«user|user»"):
        calls = []
        task = f"\ndef task(x):\n    _CALLS.append(1)\n    return {result}\nX = {value}"
        for version in "12":
            name, text = (
                re.sub(r"«(.*?)\|(.*?)»", rf"\{version}", t) for t in (module, source + task)
            )
            user = ModuleType(name)
            vars(user).update(__file__=f"/project/{name}.py", _CALLS=calls)
            monkeypatch.setitem(sys.modules, name, user)
            exec(compile(text, user.__file__, "exec"), vars(user))
            mushin.sweep(user.task, working_dir="w", resume=True).run(x=user.X)
        return len(calls)

    return run


CHANGES = {
    "a lifted linen module": (
        LINEN.replace("return x", "return «x|-x»") + "Lifted = nn.remat(Net)",
        "Lifted().width",
    ),
    "a lifting's options": (LINEN + "Lifted = nn.scan(Net, length=«1|2»)", "Lifted().width"),
    "a custom gradient": (
        "import functools, jax\nf = jax.custom_vjp(lambda a: a)\n"
        "f.defvjp(lambda a: (a, None), functools.partial(lambda k, _, g: (k,), «1.|2.»))",
        "jax.grad(f)(1.)",
    ),
    "a function in globals()": ("def adam(): return «1|2»", "globals()['adam']()"),
    "a preset in globals()": ("small = dict(lr=«1|2»)", "globals()['small']['lr']"),
    "a constant in globals()": ("ADAM_LR = «1|2»", "globals()['ADAM_LR']"),
    "a function in sys.modules": (
        "import sys\ndef adam(): return «1|2»",
        "getattr(sys.modules[__name__], x)()",
        "'adam'",
    ),
    "classes from one factory": (
        "def make(k):\n    class K: v = k\n    return K\nA, B = make(«1|2»), make(«2|1»)",
        "A.v - B.v",
    ),
    "a metaclass": (
        "class Meta(type):\n    def __call__(cls): return «1|2»\nclass A(metaclass=Meta): pass",
        "A()",
    ),
    "an enum's method": (
        "import enum\nclass E(enum.Enum):\n    a = 1\n    def f(self): return «1|2»",
        "x.f()",
        "E.a",
    ),
    "a new override beside a cache": (
        CACHE + "class B:\n    def f(self): return 1\nclass A(B): «pass|f = lambda self: 2»",
        "A().f() + data()",
    ),
    "another script beside a cache": (CACHE, "data() + «0|1»", "None", "«first|second»"),
    "a table's entry": ("TABLE = {'a': lambda: «1|2»}", "TABLE[x]()", "'a'"),
    "an entry that replaces a fallback": (
        "TABLE = {'b': 1«|, 'a': 2»}\n"
        "def find(k):\n    try: return TABLE[k]\n    except KeyError: return 0",
        "find('a')",
    ),
    "a key that replaces a default": ("CONFIG = {'b': 1«|, 'lr': 2»}", "CONFIG.get('lr', 0)"),
    "a class of settings": ("class CONFIG: lr = «1|2»", "CONFIG.lr"),
    "a class that names itself": (
        "class CONFIG:\n    lr = «1|2»\n    def double(self): return 2 * CONFIG.lr",
        "CONFIG.lr",
    ),
    "a special class method": (
        "class A:\n    def __class_getitem__(cls, key): return «1|2»",
        "A[0]",
    ),
    "the end of a long chain": (
        "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(300)) + "f300 = lambda: «1|2»",
        "f0()",
    ),
    "a method of an own kind of array": (
        "import numpy as np\nclass A(np.ndarray):\n    def f(self): return «1|2»\n"
        "DATA = np.ones(2).view(A)",
        "DATA.f()",
    ),
    "an attribute of an own kind of set": (
        "class S(set): pass\nWORDS = S('ab')\nWORDS.weight = «1|2»",
        "WORDS.weight",
    ),
    "a context variable": (
        "import contextvars\nLR = contextvars.ContextVar('lr', default=«1|2»)",
        "LR.get()",
    ),
    "a Struct's default": (
        "import msgspec\nclass Config(msgspec.Struct):\n    lr: int = «1|2»",
        "Config().lr",
    ),
    "a regular expression": ("import re\nANSWER = re.compile('«a|b»')", "ANSWER.groups"),
    "a view of a dict": ("CLASSES = {'«cat|dog»': 0}.keys()", "len(CLASSES)"),
    "an iterator's settings": (
        "class Batches:\n    def __iter__(self): return self\n"
        "    def __next__(self): return self.size\nB = Batches()\nB.size = «1|2»",
        "next(B)",
    ),
    "the last of 20 MB": ("import numpy as np\nA = np.zeros(2_500_000)\nA[-1] = «1|2»", "A[0]"),
    "a frame's text": ("import pandas as pd\nDF = pd.DataFrame({'a': ['«y|z»']})", "len(DF)"),
    "a sparse matrix": ("import scipy.sparse as sp\nM = sp.csr_array([[«0, 1|1, 0»]])", "M.sum()"),
    "records": (
        "import numpy as np\nA = np.array([('a', «1|2»)], dtype=[('n', object), ('v', int)])",
        "len(A)",
    ),
    "an absl flag": (
        "from absl import flags\nF = flags.FlagValues()\n"
        "flags.DEFINE_float('lr', 1, '', flag_values=F)\nF(['', '--lr=«1|2»'])",
        "F.lr",
    ),
}

NO_CHANGES = {
    "another linen module made first": (LINEN + "«|Net(3)»", "x.width", "Net()"),
    "a jitted linen module that was called": (
        LINEN + "import jax\nFast = nn.jit(Net)\n«|Fast().init(jax.random.key(0), 1.)»",
        "Fast().width",
    ),
    "an NNX module that a transform has seen": (
        "from flax import nnx\nM = nnx.Dropout(0.1)\n«|nnx.jit(lambda m: 0)(M)»",
        "1",
        "M",
    ),
    "a fitted vectorizer": (
        "from sklearn.feature_extraction.text import CountVectorizer as V\n"
        "M = V(stop_words=['the']).fit(['a cat'])\nM._stop_words_id += «0|1»",
        "1",
        "M",
    ),
    "a function of Cython's": ("import numpy as np", "1", "np.random.default_rng(0).normal"),
    "a new entry in a table": ("TABLE = {'a': lambda: 1«|, 'b': lambda: 2»}", "TABLE[x]()", "'a'"),
    "a new function in globals()": ("def a(): return 1\n«|def b(): pass»", "globals()['a']()"),
    "a script's own names beside globals()": (
        "def a(): return 1\nstarted, seeds, results = «1, [0], {}|2, [0, 1], {'a': 1}»",
        "globals()['a']()",
    ),
    "a new member of an enum": ("import enum\nE = enum.Enum('E', '«a|a b»')", "x.value", "E.a"),
    "a key that is not looked up": ("CONFIG = {'lr': 1, 'seeds': «1|2»}", "CONFIG.get('lr', 0)"),
    "another setting in a class": ("class CONFIG: lr, seeds = 1, «1|2»", "CONFIG.lr"),
    "another absl flag": (
        "from absl import flags\nF = flags.FlagValues()\n"
        "for name in 'lr', 'n': flags.DEFINE_float(name, 1, '', flag_values=F)\n"
        "F(['', '--n=«1|2»'])",
        "F.lr",
    ),
    "the global generators' state": (
        "from random import shuffle, random\nfrom numpy.random import rand\nrandom(), rand()",
        "len([shuffle, rand])",
    ),
    "a distribution": ("import numpy, scipy.stats as s\nnumpy.random.rand()", "1", "s.norm()"),
    "a frame's blocks": (
        "import pandas as pd\nDF = pd.DataFrame({'a': [1]})\nDF['b'] = [2]\n«|DF = DF.copy()»",
        "len(DF)",
    ),
    "a sparse matrix's caches": (
        "import scipy.sparse as sp\nM = sp.csr_array([[1]])\n«|M.has_sorted_indices»",
        "1",
        "M",
    ),
    "a dispatch cache": (
        "import functools\nf = functools.singledispatch(lambda a: 0)\n«|f(2.)»",
        "f(1)",
    ),
    "a bar's clock": (
        "import io, tqdm\nBAR = tqdm.tqdm(file=io.StringIO())",
        "BAR.update() or BAR.close() or 1",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(run_both, change):
    with pytest.raises(mushin.CodeChangedError):
        run_both(*CHANGES[change])


@pytest.mark.parametrize("edit", NO_CHANGES)
def test_what_cannot_change_a_result_reruns_nothing(run_both, edit):
    assert run_both(*NO_CHANGES[edit]) == 1


def test_data_that_many_functions_reach_is_hashed_once_before_and_once_after(run_both, monkeypatch):
    hashed, real = [], content._hash_bytes
    monkeypatch.setattr(content, "_hash_bytes", lambda data: hashed.append(1) or real(data))
    source = "import numpy\nDATA = numpy.ones(3)\nf = lambda: DATA[0]\ng = lambda: f()"
    run_both(source, "g()")
    assert len(hashed) == 2 + 1  # The resume runs nothing.


def test_jaxs_precision_counts_unless_the_task_sets_it():
    task = mushin.sweep(lambda seed: jax.numpy.ones(()) / 3, working_dir="w", resume=True)
    task.run(seed=multirun([0]))
    with jax.enable_x64(), pytest.raises(mushin.CodeChangedError, match="jax_enable_x64"):
        task.run(seed=multirun([0, 1]))

    @mushin.sweep(working_dir="own", resume=True)
    def precise(seed):
        jax.config.update("jax_enable_x64", True)
        return seed

    try:
        precise.run(seed=multirun([0]))
        assert precise.run(seed=multirun([0, 1]))["score"].values.tolist() == [0, 1]
    finally:
        jax.config.update("jax_enable_x64", False)


def test_a_patch_counts_unless_the_task_makes_it(monkeypatch):
    def spread(seed):
        return np.std([0, 1, 2])

    task = mushin.sweep(spread, working_dir="w", resume=True)
    task.run(seed=0)
    monkeypatch.setattr(np, "std", functools.partial(np.std, ddof=1))
    with pytest.raises(mushin.CodeChangedError, match=r"numpy\.std"):
        task.run(seed=0)

    monkeypatch.setattr(np, "var", np.var)  # So that they are put back.
    monkeypatch.setattr(Fraction, "conjugate", Fraction.conjugate, raising=False)

    @mushin.sweep(working_dir="own", resume=True)
    def patching(seed):
        np.var = Fraction.conjugate = lambda x: 5
        return np.var([0]) + Fraction(1).conjugate()

    patching.run(seed=multirun([0]))
    assert patching.run(seed=multirun([0, 1]))["score"].values.tolist() == [10, 10]
