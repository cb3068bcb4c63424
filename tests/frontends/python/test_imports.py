"""The ranks of a marked test each import the user's code for themselves."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from runs import HEAD, SAME, run

FILES = {
    "model/__init__.py": """
from . import layers, ops
from .layers import Listed
""",
    "model/layers.py": """
import enum, os, time, uuid, torch, torch.distributed as dist
SIZES = {"weight": 4, "bias": 2}
KEYS = list(set(SIZES))
SORTED = sorted(set(SIZES))
Part = enum.Enum("Part", [*set(SIZES)])
ROOT = hash("root") % 2
RUN, START, PID, ID = uuid.uuid4().hex, time.time_ns(), os.getpid(), id(SIZES)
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
    "site-packages/installed.py": "from deep import KEYS",
    "site-packages/deep.py": "KEYS = list({'weight', 'bias'})",
    "site-packages/own_plugin.py": """
import model, socket, threading
socket.setdefaulttimeout(100)
def pytest_configure(): threading.Thread(target=threading.Event().wait, daemon=True).start()
""",
    "pytest.ini": """
[pytest]
pythonpath = site-packages .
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
    "test_order.py": """
import installed, pytest, tempfile, torch, torch.distributed as dist
from model import Listed, layers, ops
pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("world")]
OWN = [key for key in {"weight", "bias"}]
FOLDER = tempfile.TemporaryDirectory()
def test_own(): layers.reduce(OWN)
def test_imported_once(): layers.reduce(ops.KEYS)
def test_installed(): layers.reduce(installed.KEYS)
def test_fixture(keys): layers.reduce(keys)
def test_enum(): layers.reduce(part.name for part in layers.Part)
def test_hash(): dist.broadcast(torch.ones(1, device="cuda"), layers.ROOT)
@pytest.mark.parametrize("kind", [Listed])
def test_parameter(kind): kind().sync()
@pytest.mark.parametrize("listed", [layers.KEYS])
def test_global_as_parameter(listed): layers.reduce(listed)
class TestClass:
    keys = OWN
    def test_attribute(self): layers.reduce(self.keys)
""",
    "test_moment.py": """
import pytest, ranktest
from model import layers
@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["RUN", "START", "PID", "ID"])
def test_same(name): ranktest.assert_same_on_all_ranks(getattr(layers, name))
""",
    "test_correct.py": """
import os, pytest, random, ranktest, torch
from model import layers, ops
pytestmark = pytest.mark.ranks(2)
MARK = object()
os.environ.update(MASTER_PORT=str(random.randrange(1024)), SET_AT_IMPORT="1")
del os.environ["REMOVED_AT_IMPORT"]
print("imported")
from torch.distributed.distributed_c10d import rendezvous
random.seed = own_seed = lambda: None
def test_functions_from_import(): assert next(rendezvous("env://")) and random.seed is own_seed
def test_sorted(world): layers.reduce(layers.SORTED); print("said", ranktest.rank())
@pytest.mark.parametrize("keys", [[key] for key in {"weight", "bias"}])
def test_parameters_from_a_set(world, keys): layers.reduce(keys)
@pytest.mark.parametrize("key, get", [(key, lambda key=key: key) for key in {"a", "b"}], ids="01")
def test_parameters_that_belong_together(key, get): assert get() == key
@pytest.mark.parametrize("drawn", [random.random()])
def test_a_name_that_is_drawn(drawn, request): ranktest.assert_same_on_all_ranks(request.node.name)
@pytest.mark.parametrize("mark, function", [(MARK, lambda: 1)])
def test_parameters_of_its_module(mark, function): assert mark is MARK and function() == 1
@pytest.mark.skipif(torch.cuda.device_count() < 4 or torch.cuda.get_device_capability() < (8, 0),
                    reason="")
def test_skip(tmp_path): assert torch.cuda.device_count() == 8 and tmp_path.is_dir()
@pytest.mark.ranks(expect_failure="Mismatch")
def test_expected(world): layers.reduce(layers.KEYS)
def test_variables(): assert "SET_AT_IMPORT" in os.environ and "REMOVED_AT_IMPORT" not in os.environ
""",
}
# What a module does at import, what the test compares, and what would seed that.
GENERATORS = {
    "torch": ("VALUE = torch.randn(3)", "VALUE", "torch.manual_seed(0)"),
    "later": ("torch.randn(3)", "torch.randn(3)", "torch.manual_seed(0)"),
    "later_on_gpu": ("", "torch.randn(3, device='cuda')", "torch.manual_seed(0)"),
    "random": ("random.random()", "random.random()", "random.seed(0)"),
    "numpy": ("VALUE = numpy.random.rand()", "VALUE", "numpy.random.seed(0)"),
    "numpy_later": ("", "numpy.random.rand()", "numpy.random.seed(0)"),
    "own": ("OWN = random.Random(SEED)", "OWN.random()", "SEED = 0"),
    "own_of_numpy": ("OWN = numpy.random.default_rng(SEED)", "OWN.random()", "SEED = 0"),
}
# What a rank does at import, what its test then needs, and what the summary says of it.
NOT_FOR_FORKS = {
    "gpu": (
        "torch.cuda.set_device(int(os.environ['LOCAL_RANK'])); ONE = torch.ones(1, device='cuda')",
        "(ONE + ONE).device.index == ranktest.rank() == torch.cuda.current_device()",
        "test_it.py:2 uses a GPU",
    ),
    "group": (
        "dist.init_process_group('gloo')",
        "dist.barrier() or dist.get_rank() == ranktest.rank()",
        "test_it.py:2 makes a group",
    ),
    "thread": (
        "GO = threading.Event(); ONE = threading.Thread(target=GO.wait, daemon=True); ONE.start()",
        "ONE.is_alive() and not GO.set()",
        "test_it.py:2 starts a thread",
    ),
}


@pytest.fixture
def project(tmp_path):
    for folder in ("model", "site-packages", "temporary"):
        (tmp_path / folder).mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_ranks_that_disagree_on_what_they_have_imported_fail(project):
    status, output = run(
        "pytest --ranktest -s -p own_plugin",
        folder=project,
        TMPDIR=project / "temporary",
        REMOVED_AT_IMPORT="1",
    )
    assert status == 1
    assert "13 failed, 11 passed" in output and "FAILED test_correct" not in output
    assert output.count("\nMismatch") == 9 and output.count("\nDivergence") == 4
    assert output.count("said 1") == output.count("imported\n") == 1
    assert "at import, so" not in output
    assert [one.name for one in project.glob("temporary/*") if one.name[:3] in "tmp ran"] == []


def test_a_seed_for_hashes_makes_them_agree(project):
    status, output = run(
        "pytest", "--ranktest", "test_order.py", folder=project, PYTHONHASHSEED="3"
    )
    assert status == 0 and "9 passed" in output


def test_random_numbers_from_import_differ_without_a_seed(tmp_path):
    for name, (at_import, value, _) in GENERATORS.items():
        (tmp_path / f"test_{name}.py").write_text(SAME.format(f"SEED = None\n{at_import}", value))
    _, output = run("pytest", "--ranktest", folder=tmp_path)
    assert f"= {len(GENERATORS)} failed in" in output
    assert output.count("\nDivergence") == len(GENERATORS)


def test_random_numbers_from_import_agree_with_a_seed(tmp_path):
    for name, (at_import, value, seeding) in GENERATORS.items():
        (tmp_path / f"test_{name}.py").write_text(SAME.format(f"{seeding}\n{at_import}", value))
    _, output = run("pytest", "--ranktest", folder=tmp_path)
    assert f"= {len(GENERATORS)} passed in" in output


@pytest.mark.parametrize("size, imports", [("None", "-0123"), ("WORLD_SIZE", "-001123")])
def test_a_rank_imports_again_only_if_a_variable_that_it_has_read_changes(tmp_path, size, imports):
    text = f"""
RANK, SIZE = os.environ.get("RANK", "-"), os.getenv("{size}")
with open("imports", "a") as file: file.write(RANK)
@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("n", range(2))
def test_sizes(n): assert (RANK, SIZE) == (str(ranktest.rank()), os.getenv("{size}"))
"""
    (tmp_path / "test_it.py").write_text(HEAD + text)
    assert run("pytest", "--ranktest", folder=tmp_path)[0] == 0
    assert "".join(sorted((tmp_path / "imports").read_text())) == imports


def test_each_stage_is_a_new_start(tmp_path):
    text = """
SIZE = int(os.getenv("WORLD_SIZE", 1))
OWN = [os.urandom(8).hex(), hash("text"), *{"a", "b"}, id(object())]
@pytest.mark.ranks(stages=(2, 1))
def test_size(): assert SIZE == ranktest.world_size()
@pytest.mark.ranks(stages=(1, 1))
def test_values():
    for index, value in enumerate(OWN): (ranktest.shared_dir() / f"{index} {value}").mkdir()
"""
    (tmp_path / "test_it.py").write_text(HEAD + text)
    assert run("pytest", "--ranktest", folder=tmp_path)[0] == 0


@pytest.mark.parametrize("kind", NOT_FOR_FORKS)
def test_what_a_fork_would_lose_is_imported_for_each_test(tmp_path, kind):
    at_import, need, reason = NOT_FOR_FORKS[kind]
    test = f"@pytest.mark.ranks(2)\ndef test_it(): assert {need}\n"
    (tmp_path / "test_it.py").write_text(f"{HEAD}if 'RANK' in os.environ: {at_import}\n{test}")
    (tmp_path / "conftest.py").write_text(
        "import os, tempfile\nFOLDER = tempfile.mkdtemp(dir='.')\n"
        "def pytest_sessionfinish(): os.rmdir(FOLDER)"
    )
    status, output = run("pytest", "--ranktest", folder=tmp_path)
    assert status == 0 and f"ranktest: {reason} at import, so" in output
    assert list(tmp_path.glob("tmp*")) == []


@pytest.mark.parametrize(
    "deed, report",
    [
        ("{}['key']", "test_it.py:2: Failure\nOn rank 1:\nKeyError: 'key'"),
        ("os.abort()", "SIGABRT in the import of the tests.\n\n  rank 1, in the import of the"),
    ],
)
def test_an_import_that_fails_on_one_rank_is_the_cause(tmp_path, deed, report):
    (tmp_path / "test_it.py").write_text(SAME.format(f"if os.getenv('RANK') == '1': {deed}", 0))
    status, output = run("pytest", "--ranktest", "test_it.py::test_same[ws2]", folder=tmp_path)
    assert status == 1 and report in output


def test_each_rank_undoes_what_it_has_set_up_and_leaves_the_files_of_the_run_alone(tmp_path):
    (tmp_path / "conftest.py").write_text("""
import atexit, ranktest
def note(text):
    with open("ends", "a") as file: file.write(text if ranktest.in_rank() else "")
atexit.register(note, "e")
def pytest_sessionfinish(): note("f")
def pytest_unconfigure(): note("u")
""")
    text = """import logging
def test_first(cache, tmp_path):
    cache.set("a/b", 1); logging.error("first"); (tmp_path / "kept").touch()
@pytest.mark.ranks(2)
def test_marked(worker_id): assert worker_id == os.environ["PYTEST_XDIST_WORKER"] == "gw0"
def test_last(cache): assert cache.get("a/b", 0) == 1
"""
    (tmp_path / "test_it.py").write_text(HEAD + text)
    options = "-n 1 --cache-clear --basetemp base --log-file log --junitxml j.xml --cov test_it"
    status, output = run(f"pytest --ranktest {options}", folder=tmp_path)
    assert status == 0 and "3 passed in" in output
    assert sorted((tmp_path / "ends").read_text()) == sorted("fue" * 2)
    assert any("first" in log.read_text() for log in tmp_path.glob("log*"))
    assert list(tmp_path.glob("base/**/kept"))
    assert (tmp_path / "j.xml").read_text().count("<testcase") == 3


def test_on_a_cluster_each_slot_has_its_own_imports(tmp_path):
    for name, value in (("same", "0"), ("own", "os.getpid()")):
        (tmp_path / f"test_{name}.py").write_text(SAME.format(f"VALUE = {value}", "VALUE"))
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        flags = f"--ranktest_cluster --ranktest_cluster_port={reserved.getsockname()[1]}"

        def slot(rank):
            job = {"RANK": rank, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
            return run(f"pytest --ranktest {flags}", folder=tmp_path, **job)

        (status, output), (other_status, _) = ThreadPoolExecutor(2).map(slot, "01")
    assert status == other_status == 1
    assert "1 failed, 1 passed" in output and "FAILED test_own.py::test_same[ws2] - Div" in output
