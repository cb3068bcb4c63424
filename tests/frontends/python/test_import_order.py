"""A marked test, and the orders of sets, hashes and random numbers from the time of import."""

import pytest
from runs import run

FILES = {
    "model/__init__.py": """
from . import layers, ops
from .layers import Listed
""",
    "model/layers.py": """
import enum, torch, torch.distributed as dist
SIZES = {"weight": 4, "bias": 2}
KEYS = list(set(SIZES))
SORTED = sorted(set(SIZES))
Part = enum.Enum("Part", [*set(SIZES)])
ROOT = hash("root") % 2
def reduce(keys):
    for key in keys:
        dist.all_reduce(torch.ones(SIZES[key], device="cuda"))
class Listed:
    def sync(self): reduce(KEYS)
""",
    # It cannot be imported twice.
    "model/ops.py": """
import torch
LIBRARY = torch.library.Library("once", "DEF")
KEYS = list({"weight", "bias"})
""",
    "site-packages/installed.py": """
KEYS = list({"weight", "bias"})
""",
    "pytest.ini": """
[pytest]
pythonpath = site-packages
""",
    "conftest.py": """
import pytest, ranktest, torch, torch.distributed as dist
from model.layers import KEYS
@pytest.fixture
def world():
    torch.cuda.set_device(ranktest.rank())
    dist.init_process_group("nccl")
@pytest.fixture
def keys(): return KEYS
""",
    "test_bugs.py": """
import installed, pytest, torch, torch.distributed as dist
from model import Listed, layers, ops
pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("world")]
OWN = [key for key in {"weight", "bias"}]
def test_own(): layers.reduce(OWN)
def test_imported_once(): layers.reduce(ops.KEYS)
def test_installed(): layers.reduce(installed.KEYS)
def test_fixture(keys): layers.reduce(keys)
def test_enum(): layers.reduce(part.name for part in layers.Part)
def test_hash(): dist.broadcast(torch.ones(1, device="cuda"), layers.ROOT)
@pytest.mark.parametrize("kind", [Listed])
def test_parameter(kind): kind().sync()
class TestClass:
    keys = OWN
    def test_attribute(self): layers.reduce(self.keys)
""",
    "test_correct.py": """
import pytest, random, ranktest, tempfile, torch, torch.distributed as dist
from model import layers, ops
pytestmark = pytest.mark.ranks(2)
FOLDER = tempfile.mkdtemp()
MARK = object()
def test_sorted(world): layers.reduce(layers.SORTED); print("said", ranktest.rank())
@pytest.mark.parametrize("keys", [[key] for key in {"weight", "bias"}])
def test_parameters_from_a_set(world, keys): layers.reduce(keys)
@pytest.mark.parametrize("drawn", [torch.randn(3), random.random()])
def test_parameters_that_are_drawn(drawn): ranktest.assert_same_on_all_ranks(drawn)
@pytest.mark.parametrize("mark, function", [(MARK, lambda: 1)])
def test_parameters_of_its_module(mark, function): assert mark is MARK and function() == 1
@pytest.mark.skipif(torch.cuda.device_count() < 4, reason="")
def test_skip(tmp_path): assert torch.cuda.device_count() == 2 and tmp_path.is_dir()
@pytest.mark.ranks(expect_failure="Mismatch")
def test_expected(world): layers.reduce(layers.KEYS)
""",
}
DRAWS = """
import numpy, pytest, random, ranktest, torch
pytestmark = pytest.mark.ranks(2)
{}
def test_same(): ranktest.assert_same_on_all_ranks({})
"""
# What a module does at import, what the test compares, and what would seed that.
GENERATORS = {
    "torch": ("VALUE = torch.randn(3)", "VALUE", "torch.manual_seed(0)"),
    "gpu": ("VALUE = torch.randn(3, device='cuda').cpu()", "VALUE", "torch.manual_seed(0)"),
    "later": ("torch.randn(3)", "torch.randn(3)", "torch.manual_seed(0)"),
    "later_on_gpu": ("", "torch.randn(3, device='cuda')", "torch.manual_seed(0)"),
    "random": ("random.random()", "random.random()", "random.seed(0)"),
    "numpy": ("VALUE = numpy.random.rand()", "VALUE", "numpy.random.seed(0)"),
    "own": ("OWN = random.Random(SEED)", "OWN.random()", "SEED = 0"),
    "own_of_numpy": ("OWN = numpy.random.default_rng(SEED)", "OWN.random()", "SEED = 0"),
}


@pytest.fixture
def project(tmp_path):
    for folder in ("model", "site-packages", "temporary"):
        (tmp_path / folder).mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_only_ranks_that_disagree_on_it_fail(project):
    status, output = run("pytest", "--ranktest", "-s", folder=project, TMPDIR=project / "temporary")
    assert status == 1
    assert "8 failed, 8 passed in" in output and output.count("\nFAILED test_bugs.py") == 8
    places = [f"model/layers.py:{line}" for line in (4, 6, 7)] + [
        "model/ops.py:4",
        "site-packages/installed.py:2",
    ]
    assert output.count("Look at\n  " + "\n  ".join(places) + "\n  and 1 more\nUse sorted()") == 8
    assert output.count("\nMismatch") == 8
    assert output.count("said 1") == 1
    assert len(list(project.glob("temporary/tmp*"))) == 1


def test_a_seed_for_hashes_makes_them_agree(project):
    status, output = run("pytest", "--ranktest", "test_bugs.py", folder=project, PYTHONHASHSEED="3")
    assert status == 0 and "8 passed" in output


@pytest.mark.parametrize("is_seeded", [False, True])
def test_random_numbers_from_import_agree_only_with_a_seed(tmp_path, is_seeded):
    for name, (at_import, value, seeding) in GENERATORS.items():
        before = seeding if is_seeded else "SEED = None"
        (tmp_path / f"test_{name}.py").write_text(DRAWS.format(f"{before}\n{at_import}", value))
    _, output = run("pytest", "--ranktest", folder=tmp_path)
    assert f"= {len(GENERATORS)} {'passed' if is_seeded else 'failed'} in" in output
    if not is_seeded:
        assert "Look at\n  test_torch.py, which draws random numbers\nUse" in output
        assert "Look at\n  test_own_of_numpy.py:5\nUse" in output


def test_a_draw_at_import_or_another_files_seed_makes_no_ranks_agree(tmp_path):
    draws = "random.random()", "numpy.random.rand()", "torch.rand(1)"
    (tmp_path / "test_first.py").write_text(DRAWS.format("random.seed(1)", draws[0]))
    for number, draw in enumerate(draws):
        at_import = draw if number > 0 else ""
        (tmp_path / f"test_later_{number}.py").write_text(DRAWS.format(at_import, draw))
    _, output = run("pytest", "--ranktest", folder=tmp_path)
    assert "= 3 failed, 1 passed in" in output and "time of import" not in output


def test_the_sets_of_a_dependency_of_torch_make_nothing_run_twice(tmp_path):
    at_import = "import torch._dynamo, sys; assert 'sympy' in sys.modules"
    (tmp_path / "test_it.py").write_text(DRAWS.format(at_import, "open('runs', 'a').write('x')"))
    assert run("pytest", "--ranktest", folder=tmp_path)[0] == 0
    assert (tmp_path / "runs").read_text() == "xx"


def test_ranks_that_share_a_folder_from_import_pass_with_a_warning(tmp_path):
    at_import = "import tempfile; FOLDER = tempfile.mkdtemp(); KEYS = list({'a', 'b'})"
    (tmp_path / "test_it.py").write_text(DRAWS.format(at_import, "FOLDER"))
    status, output = run("pytest", "--ranktest", folder=tmp_path, TMPDIR=tmp_path)
    assert status == 0 and "1 passed, 1 warning" in output
    assert "ranktest could not check" in output and "test_it.py:4" in output


def test_ranks_that_collect_leave_the_files_of_the_run_alone(project):
    (project / "test_last.py").write_text(
        "import logging\ndef test_it(cache): assert cache.get('a/b', 0) == 1"
    )
    (project / "test_a.py").write_text(
        "import logging\ndef test_it(cache, tmp_path):\n"
        "    cache.set('a/b', 1); logging.error('first'); (tmp_path / 'kept').touch()"
    )
    options = "-n 1 --cache-clear --basetemp base --log-file log --junitxml j.xml --cov model"
    chosen = "test_a.py test_correct.py::test_skip test_last.py"
    status, output = run(f"pytest --ranktest {options} {chosen}", folder=project)
    assert status == 0 and "3 passed in" in output
    assert any("first" in log.read_text() for log in project.glob("log*"))
    assert list(project.glob("base/**/kept"))
    assert (project / "j.xml").read_text().count("<testcase") == 3
