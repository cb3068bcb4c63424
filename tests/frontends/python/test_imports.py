"""The ranks of a marked test each import the user's code for themselves."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from runs import run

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
HEAD = "import numpy, os, pytest, random, ranktest, threading, torch, torch.distributed as dist\n"
SAME = HEAD + "{}\n@pytest.mark.ranks(2)\ndef test_same(): ranktest.assert_same_on_all_ranks({})\n"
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


def outcomes_as_named(output):
    """Gives the number of tests, each of whose names begins with the outcome that it must have."""
    results = re.findall(r"(?m)^[^:\n]*\.py::(?:\w+::)?test_([a-z]+)\S* ([A-Z]+)", output)
    assert [(name, got) for name, got in results if name.upper() != got] == []
    return len(results)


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


@pytest.mark.parametrize("at_import", ["", "if 'RANK' in os.environ: torch.cuda.init()"])
def test_a_rank_counts_the_same_gpus_at_import_as_later(tmp_path, at_import):
    (tmp_path / "code_of_user.py").write_text("import torch; GPUS = torch.cuda.device_count()")
    head = f"""{HEAD}{at_import}
from code_of_user import GPUS
OWN = torch.accelerator.device_count()
def has(gpus): assert OWN == GPUS == torch.cuda.device_count() == gpus; torch.ones(1).to(OWN - 1)
"""
    (tmp_path / "test_it.py").write_text(f"""{head}
@pytest.mark.ranks(OWN // 4, nodes=2)
def test_passed_with_the_size_of_all_gpus(): has(1)
@pytest.mark.ranks(1, 2)
@pytest.mark.skipif(OWN < 2, reason="")
def test_passed(): has({{1: 8, 2: 2}}[ranktest.world_size()])
@pytest.mark.ranks(2)
@pytest.mark.parametrize("gpus", [OWN])
def test_failed_with_what_its_name_says(gpus): assert gpus != 8
@pytest.mark.ranks(2)
@pytest.mark.parametrize("gpu", [os.getenv("RANK", "0")])
def test_passed_with_a_parameter_of_its_own(gpu): assert int(gpu) == ranktest.rank()
@pytest.mark.ranks(2, gpus=2)
def test_skipped_with_its_own_number(): pytest.skip() if OWN < 8 else has(0)
@pytest.mark.ranks(2)
def test_failed_beside_a_skip(): assert OWN > 2 or ranktest.rank() == 0 and pytest.skip()
""")
    (tmp_path / "test_whole_file.py").write_text(f"""{head}
if OWN < 4: pytest.skip("too few", allow_module_level=True)
@pytest.mark.ranks(3)
@pytest.mark.parametrize("gpu", range(7, OWN))
def test_passed(gpu): has(9)
""")
    _, output = run("pytest", "--ranktest", "-v", folder=tmp_path)
    assert outcomes_as_named(output) == 8


def test_a_skip_that_is_not_about_gpus_runs_once(tmp_path):
    text = """@pytest.mark.ranks(1)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="")
def test_it(): open("ran", "x").close(); pytest.skip()
"""
    (tmp_path / "test_it.py").write_text(HEAD + text)
    status, output = run("pytest", "--ranktest", folder=tmp_path)
    assert status == 0 and "1 skipped" in output and (tmp_path / "ran").exists()


def test_marks_and_parameters_follow_the_variables_of_the_ranks(tmp_path):
    folder = tmp_path / "odd [1]"
    folder.mkdir()
    (tmp_path / "conftest.py").write_text("""
import pathlib, pytest, ranktest
def pytest_configure(config): config.option.tag = getattr(config.option, "tag", "") + "a"
def pytest_ignore_collect(collection_path):
    return collection_path.name == "test_left_out.py" and ranktest.in_rank() or None
def pytest_sessionstart(): pathlib.Path("made").unlink(missing_ok=True)
def pytest_collection_modifyitems(config, items):
    for item in items if not config.getoption("markexpr") else (): item.add_marker("skip")
""")
    (folder / "test_left_out.py").write_text(
        HEAD + "@pytest.mark.ranks(2)\ndef test_failed_as_no_rank_has_it(): pass"
    )
    (folder / "test_first.py").write_text(
        "import os; os.environ['FIRST'] = '1'\ndef test_passed_first(): open('made', 'w').close()"
    )
    (folder / "test_it.py").write_text(f"""{HEAD}
import logging, time, unittest
pytestmark = pytest.mark.ranks(2)
SIZE = int(os.getenv("WORLD_SIZE", 1))
def test_passed_after_another(pytestconfig):
    assert os.getenv("FIRST") and os.path.exists("made") and pytestconfig.option.tag == "a"
    logging.error("logged by %d", ranktest.rank())
@pytest.mark.parametrize("size", [SIZE])
def test_passed_with_its_size(size): assert size == 2
@pytest.mark.parametrize("size", sorted({{1, SIZE}}))
def test_failed_for_more_tests(size): pass
@pytest.mark.parametrize("size", range(SIZE, 2))
def test_skipped_for_fewer_tests(size): pass
@pytest.mark.skipif(SIZE < 2, reason="")
def test_failed_and_not_skipped(): assert False
@pytest.mark.skipif(SIZE > 1, reason="")
def test_skipped_on_ranks(): assert False
@pytest.mark.xfail(SIZE < 2, reason="")
def test_failed_and_not_foreseen(): assert False
@pytest.mark.xfail(os.getenv("RANK", "0") == "0", reason="")
def test_failed_on_a_rank_that_did_not_foresee_it(): assert ranktest.rank() == 0
@pytest.mark.xfail(SIZE > 1, reason="")
def test_xfail_on_ranks(): assert False
@pytest.mark.xfail(SIZE < 2, reason="", strict=True)
def test_passed_as_it_should(): pass
@pytest.mark.xfail(SIZE < 2, reason="", run=False)
def test_failed_and_not_left_out(): assert False
@pytest.mark.xfail("os.environ['WORLD_SIZE'] == '2'", reason="")
def test_xfail_by_a_text_and_a_crash(): os.kill(os.getpid(), 9)
@pytest.mark.xfail(os.getenv("RANK") == "1", reason="", strict=True)
def test_failed_as_one_rank_was_to_fail(): pass
def test_failed_long_after_a_foreseen_failure():
    if ranktest.rank() == 0: pytest.xfail()
    time.sleep(1.5); assert False
def test_failed_by_a_crash_after_a_foreseen_failure():
    if ranktest.rank() == 0: pytest.xfail()
    time.sleep(0.3); os.abort()
def test_xfail_before_a_call_that_its_peer_waits_for():
    dist.init_process_group("gloo"); work = dist.barrier(async_op=True)
    pytest.xfail() if ranktest.rank() == 0 else (work.wait(), dist.barrier())
@pytest.mark.ranks(1, 2)
@pytest.mark.xfail(SIZE == 1, reason="")
class TestSizes(unittest.TestCase):
    def test_failed_after_a_size_that_was_to(self): self.fail()
    def test_xfail_at_one_size(self): assert SIZE == 2
def test_failed_by_a_late_mark(request): request.applymarker(pytest.mark.xfail(strict=True))
""")
    _, output = run(
        "pytest --ranktest -v -m 'not other' --log-file log", folder=tmp_path, COLUMNS="200"
    )
    assert outcomes_as_named(output) == 21
    assert "foreseen_failure[ws2] - On rank 1: " in output
    assert "has run test_passed_with_its_size[2-ws2]." in output
    assert "test_failed_for_more_tests has 2 tests on this rank, and only 1" in output
    assert sorted(re.findall(r"logged by (.)", (tmp_path / "log").read_text())) == ["0", "1"]


@pytest.mark.parametrize("flags", ["", "-n 1 -p slower"])
def test_a_test_that_only_the_ranks_have_is_an_error(tmp_path, flags):
    on_ranks = HEAD + "pytestmark = pytest.mark.ranks(2)\nif os.getenv('RANK') == '1':\n"
    files = {
        "slower": "import ranktest\nif ranktest.in_rank(): ranktest.rank()",
        "test_both": on_ranks + " def test_own(): pass\n def test_left(): pass\ndef test_a(): pass",
        "test_alone": on_ranks + " def test_own(): pass",
        "test_unmarked": HEAD + "if 'RANK' in os.environ:\n def test_own(): pass",
        "test_small": HEAD + "if torch.cuda.device_count() < 8:\n"
        " @pytest.mark.ranks(2)\n def test_own(): pass",
        "test_says_so": on_ranks + " def test_own(): pass\nelse: pytest.importorskip('none')",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    status, output = run(f"python -m pytest --ranktest -k 'not left' {flags}", folder=tmp_path)
    unknown = re.findall(r"have not run:\n  (\w+).py::test_own\S*\nIs", output)
    assert unknown == ["test_alone", "test_both"]
    assert status == 1 and "1 passed, 1 skipped, 2 errors" in output


def test_ranks_may_have_the_tests_that_a_run_of_the_last_failed_leaves_unread(tmp_path):
    for name, value in (("same", "0"), ("own", "os.getpid()")):
        (tmp_path / f"test_{name}.py").write_text(SAME.format("", value))
    _, output = run("pytest --ranktest -q; pytest --ranktest --lf", folder=tmp_path)
    assert "(skipped 1 file)" in output and "= 1 failed in" in output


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
