"""A marked test and the order of a set, or a hash, that its modules take as they are imported."""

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
import pytest, torch, torch.distributed as dist
from model import Listed, layers
pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("world")]
OWN = [key for key in {"weight", "bias"}]
def test_own(): layers.reduce(OWN)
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
import pytest, random, ranktest, socket, tempfile, torch, torch.distributed as dist
from model import layers, ops
pytestmark = pytest.mark.ranks(2)
DATA = [torch.randn(3), random.random()]
FOLDER = tempfile.mkdtemp()
with socket.create_server(("127.0.0.1", 0)) as server: PORT = server.getsockname()[1]
def test_sorted(world): layers.reduce(layers.SORTED); print("said", ranktest.rank())
def test_data(): ranktest.assert_same_on_all_ranks(DATA)
def test_folder(): ranktest.assert_same_on_all_ranks(FOLDER)
def test_port():
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{PORT}", rank=ranktest.rank(), world_size=2)
@pytest.mark.parametrize("place, key", list(enumerate(layers.KEYS)))
def test_parameter(place, key): assert layers.KEYS[place] == key
@pytest.mark.parametrize("keys", [[key] for key in {"weight", "bias"}])
def test_parameters_from_a_set(world, keys): layers.reduce(keys)
@pytest.mark.ranks(expect_failure="Mismatch")
def test_expected(world): layers.reduce(layers.KEYS)
""",
}


@pytest.fixture
def project(tmp_path):
    for folder in ("model", "temporary"):
        (tmp_path / folder).mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_only_ranks_that_disagree_on_it_fail(project):
    status, output = run("pytest", "--ranktest", "-s", folder=project, TMPDIR=project / "temporary")
    assert status == 1
    assert "6 failed, 9 passed" in output and output.count("\nFAILED test_bugs.py") == 6
    places = "model/layers.py:4", "model/layers.py:6", "model/layers.py:7", "test_bugs.py:5"
    assert output.count("One is taken at\n  " + "\n  ".join(places) + "\nUse sorted()") == 6
    assert output.count("\nMismatch") == 6
    assert output.count("said 1") == 1
    assert len(list(project.glob("temporary/tmp*"))) == 1


def test_a_seed_for_hashes_makes_them_agree(project):
    status, output = run("pytest", "--ranktest", "test_bugs.py", folder=project, PYTHONHASHSEED="3")
    assert status == 0 and "6 passed" in output
