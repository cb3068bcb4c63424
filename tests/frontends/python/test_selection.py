"""The ranks may have other GPUs, marks, parameters and tests than pytest's own process."""

import re

import pytest
from runs import HEAD, SAME, run


def outcomes_as_named(output):
    """Gives the number of tests, each of whose names begins with the outcome that it must have."""
    results = re.findall(r"(?m)^[^:\n]*\.py::(?:\w+::)?test_([a-z]+)\S* ([A-Z]+)", output)
    assert [(name, got) for name, got in results if name.upper() != got] == []
    return len(results)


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
@pytest.mark.ranks(stages=(2, 1))
@pytest.mark.xfail(SIZE == 2, reason="", strict=True)
def test_failed_as_an_earlier_stage_was_to_fail(): pass
@pytest.mark.ranks(stages=(2, 1))
@pytest.mark.xfail(reason="", strict=True)
def test_xfail_in_a_later_stage(): assert SIZE == 2
@pytest.mark.ranks(stages=(2, 1))
@pytest.mark.xfail(SIZE == 2, reason="")
def test_failed_in_a_later_stage(): assert SIZE == 2
def test_failed_long_after_a_foreseen_failure():
    if ranktest.rank() == 0: pytest.xfail()
    time.sleep(1.5); assert False
def test_failed_by_a_crash_after_a_foreseen_failure():
    if ranktest.rank() == 0: pytest.xfail()
    time.sleep(0.3); os.abort()
def test_failed_by_a_race_after_a_foreseen_failure():
    if ranktest.rank() == 0: pytest.xfail()
    time.sleep(0.3); ones = torch.ones(1, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()): ones += 1
def test_failed_by_a_divergence_after_a_foreseen_failure(request):
    request.addfinalizer(lambda: ranktest.assert_same_on_all_ranks(ranktest.rank())); pytest.xfail()
def test_failed_by_a_misuse_after_a_foreseen_failure(request):
    def misuse():
        ones = torch.ones(1); work = dist.all_reduce(ones, async_op=True); ones += 1; work.wait()
    dist.init_process_group("gloo"); request.addfinalizer(misuse); pytest.xfail()
def test_xfail_before_a_comparison():
    pytest.xfail() if ranktest.rank() == 0 else ranktest.assert_same_on_all_ranks(1)
def test_xfail_with_a_reason_like_a_report(): pytest.xfail("it ends with\\nExit: 1")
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
    assert outcomes_as_named(output) == 29
    assert "- In stage 1, on 1 rank: On rank 0: AssertionError: assert 1 == 2" in output
    assert "foreseen_failure[ws2] - On rank 1: " in output
    assert "crash_after_a_foreseen_failure[ws2] - Beside the foreseen error: crash" in output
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


@pytest.mark.parametrize("condition, errors", [("os.getenv('RANK')", 1), ("os.getenv('NONE')", 0)])
def test_a_run_with_no_marked_test_looks_for_those_of_the_ranks(tmp_path, condition, errors):
    text = f"if {condition}:\n @pytest.mark.ranks(2)\n def test_own(): pass\ndef test_a(): pass"
    (tmp_path / "test_it.py").write_text(HEAD + text)
    status, output = run("pytest", "--ranktest", folder=tmp_path)
    assert status == errors == output.count("have not run:\n  test_it.py::test_own")
    assert "1 passed" in output


def test_ranks_may_have_the_tests_that_a_run_of_the_last_failed_leaves_unread(tmp_path):
    for name, value in (("same", "0"), ("own", "os.getpid()")):
        (tmp_path / f"test_{name}.py").write_text(SAME.format("", value))
    _, output = run("pytest --ranktest -q; pytest --ranktest --lf", folder=tmp_path)
    assert "(skipped 1 file)" in output and "= 1 failed in" in output
