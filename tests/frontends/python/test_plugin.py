"""pytest --ranktest, from outside."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from runs import SUBJECTS, line_of, run

# The outcome, ranktest's cause, and a part of the message.
EXPECTED = {
    **{f"test_passes[{text}-ws{n}]": ("passed",) for text in ("a", r"<\xfc>") for n in (1, 3)},
    "test_fails[ws2]": ("failure", "assertion", "On rank 1:", "assert (1 + 1) == 1"),
    "test_fails_in_a_fixture[ws2]": ("failure", "assertion", "in breaks_at_the_end"),
    "test_skips[ws2]": ("skipped", None, "no need"),
    "test_skips_on_one_rank[ws2]": ("failure", "skip", "Partial skip"),
    "test_xfail[errors0-ws2]": ("skipped", "assertion"),
    "test_xfail[errors1-ws2]": ("failure", "assertion", "KeyError"),
    "test_xfail[errors2-ws2]": ("failure", None, "XPASS(strict)"),
    "test_xfails_by_itself[ws2]": ("skipped", "assertion"),
    "test_warns[ws1]": ("failure", "assertion", "UserWarning: as an error"),
    "test_never_ends[ws1]": ("failure", "timeout", "raise the timeout of its mark"),
    "test_passes_as_a_method": ("passed",),
    "test_fails_in_a_subtest": ("failure", "assertion", "1 != 0"),
    "test_fails_after_a_size_that_skips": ("failure", "assertion", "with two"),
    "test_expects_what_only_its_source_says[ws1]": ("failure", "assertion", "happened instead"),
    "test_lacks_a_fixture[ws1]": ("failure", "assertion", "fixture 'absent' not found"),
    "test_only_warns[ws2]": ("passed",),
    "test_plain_does_not_join": ("error", "assertion", "On ranks 0-1", "KeyError"),
    "test_plain_process_has_no_gpu": ("failure", None, "multiprocessing.spawn()"),
    "test_plain_race": ("failure", "race", line_of("ones += 1", "suite.py")),
    "test_plain_passes": ("passed",),
}


@pytest.fixture
def folder(tmp_path):
    shutil.copy(SUBJECTS / "suite.py", tmp_path)
    return tmp_path


def results_in(file):
    for test in ElementTree.parse(file).iter("testcase"):
        known = {one.get("name"): one.get("value") for one in test.iter("property")}
        end = next((one for one in test if one.tag in ("failure", "error", "skipped")), None)
        outcome, text = ("passed", "") if end is None else (end.tag, end.text or "")
        yield test.get("name"), (outcome, known.get("ranktest_cause"), text, known)


@pytest.mark.parametrize("workers", [0, 2])
def test_each_test_has_one_result(folder, workers):
    options = f"-n {workers} --junitxml=r.xml --cov=suite --cov-report=json -o xfail_strict=0"
    status, output = run(f"pytest --ranktest --ranktest_seed=3 {options} suite.py", folder=folder)
    assert status == 1
    results = dict(results_in(folder / "r.xml"))
    assert results.keys() == EXPECTED.keys()
    for name, expected in EXPECTED.items():
        outcome, cause, text, _ = results[name]
        assert (outcome, cause) == (*expected, None)[:2], name
        assert all(part in text for part in expected[2:]), name
    assert results["test_passes[a-ws3]"][3]["text"] == "a"
    assert "[rank 1] said by 1" in output and "covered on a rank alone" not in output
    assert "2 xfailed" in output and output.count("UserWarning: in the summary") == 1
    assert "test_fails[ws2] - On rank 1: AssertionError: assert (1" in output
    rerun = "pytest --ranktest -o xfail_strict=0 'suite.py::test_fails[ws2]' --ranktest_seed=3"
    assert f"Rerun: {rerun}\n" in output

    covered = json.loads((folder / "coverage.json").read_text())["files"]["suite.py"]
    for text in ("covered on a rank", "too few GPUs", "Runs in spawned"):
        assert int(line_of(text, "suite.py").split(":")[1]) in covered["executed_lines"], text
    if workers == 0:
        status, output = run(rerun, folder=folder)
        assert status == 1
        assert re.search(r"=+ 1 failed in ", output)


def test_a_marked_test_is_an_error_without_the_flag(tmp_path):
    marks = ["", "@pytest.mark.skipif(True, reason='no GPU')", "@pytest.mark.xfail"]
    tests = [f"{m}\n@pytest.mark.ranks(2)\ndef test_{n}(): pass\n" for n, m in enumerate(marks)]
    plain = "def test_plain(): assert 'torch' not in sys.modules\n"
    (tmp_path / "test_it.py").write_text("import pytest, sys\n" + "".join(tests) + plain)
    status, output = run("pytest", "-q", folder=tmp_path)
    assert status == 1
    assert "1 passed, 3 errors" in output and "Run pytest with --ranktest." in output


def test_a_wrong_mark_is_refused(tmp_path):
    marks = {
        "0": "sizes=(0). It takes one or more sizes",
        "'2'": "sizes: It takes a whole number, not '2'.",
        "2, gpu=2": "there is no option gpu. Did you mean gpus?",
        "3, nodes=2": "nodes=(2) cannot split 3 ranks",
        "2, kill=1": "kill: It takes (rank, call), not 1.",
    }
    for number, mark in enumerate(marks):
        text = f"import pytest\n@pytest.mark.ranks({mark})\ndef test_it(): pass\n"
        (tmp_path / f"test_{number}.py").write_text(text)
    # A plug-in that imports torch does no harm.
    (tmp_path / "early.py").write_text("import torch\n")
    status, output = run("python", "-m", "pytest", "--ranktest", "-p", "early", folder=tmp_path)
    assert status == 2
    assert [message for message in marks.values() if message not in output] == []


@pytest.mark.parametrize(
    "command, text",
    [
        ("pytest --ranktest --ranktest_sed=1", "Did you mean --ranktest_seed?"),
        ("pytest --ranktest --ranktest_launch=spawn", "only for a script"),
        ("pytest --ranktest_seed=1", "needs --ranktest"),
        ("""python -c 'import pytest; exit(pytest.main(["--ranktest"]))'""", "pytest.main()"),
    ],
)
def test_a_wrong_command_is_refused(tmp_path, command, text):
    status, output = run(command, folder=tmp_path)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert text in output


def test_an_unmarked_test_that_ends_the_run_says_why(tmp_path):
    read = "ctypes.string_at((kept := torch.ones(1, device='cuda')).data_ptr(), 4)"
    (tmp_path / "test_it.py").write_text(f"import ctypes, torch\ndef test_it(): {read}\n")
    status, output = run("pytest", "--ranktest", folder=tmp_path)
    assert status == 1
    assert "test_it.py:2: Failure\nMisuse:" in output
    assert "this ends the run, at test_it.py::test_it." in output


def test_ranks_leave_the_clean_ups_of_collection(tmp_path):
    text = """
import pytest, weakref
def note(text):
    with open("ends", "a") as file: file.write(text)
weakref.finalize(note, note, "collection ")
@pytest.mark.ranks(2)
def test_it():
    weakref.finalize(note, note, "rank ")
"""
    (tmp_path / "test_it.py").write_text(text)
    assert run("pytest", "--ranktest", folder=tmp_path)[0] == 0
    assert (tmp_path / "ends").read_text() == "rank rank " + "collection " * 3


def test_log_cli_shows_the_lines_of_ranks_that_pass(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import logging, pytest
@pytest.mark.ranks(2)
def test_it(caplog):
    logging.info("%d%% done", 50); logging.debug("hidden"); print("hidden")
    assert caplog.messages == ["50% done"]
""")
    options = "--log-cli-level=INFO --log-cli-format='<%(message)s>'"
    status, output = run(f"pytest --ranktest {options}", folder=tmp_path)
    assert status == 0 and "hidden" not in output
    assert "-\n[rank 0] <50% done>\n[rank 1] <50% done>\nPASSED" in output


def test_no_run_of_a_series_is_forgotten(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import logging, os, pytest, ranktest, warnings
@pytest.mark.ranks(stages=(1, 1))
def test_stages():
    warnings.warn(f"warned in {ranktest.stage()}"); logging.error("logged in %d", ranktest.stage())
@pytest.mark.xfail(raises=KeyError)
@pytest.mark.ranks(2, kill=(1, "each"))
@pytest.mark.parametrize("at_second", [lambda: 1 / 0, os.abort, lambda: None])
def test_sweep(at_second):
    ranktest.barrier()
    if ranktest.rank() == 1: (ranktest.shared_dir() / "late").touch()
    ranktest.barrier()
    if (ranktest.shared_dir() / "late").exists(): at_second()
    raise KeyError()
""")
    _, output = run("pytest --ranktest --log-cli-level=INFO", folder=tmp_path, COLUMNS="200")
    assert "2 failed, 1 passed, 1 xfailed" in output and "- On rank 0: ZeroDivisionError" in output
    assert all(f"{verb} in {stage}" in output for verb in ("warned", "logged") for stage in (0, 1))
