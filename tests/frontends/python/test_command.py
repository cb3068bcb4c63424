"""python -m ranktest, from outside."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import pytest
from runs import ROOT, SUBJECTS, line_of, run, variables

from ranktest import _build, _command_line

RANKTEST = ("python", "-m", "ranktest")


def at(text):
    return line_of(text, "script.py")


def test_the_manual_shows_what_the_example_prints():
    page = (ROOT / "docs/python.md").read_text()
    runs = re.findall(r"^\$ (python -m ranktest .*)\n((?:[^$`].*\n|\n)*)", page, re.M)
    assert len(runs) == 2
    for (command, shown), expected in zip(runs, (0, 1), strict=True):
        status, output = run(command, folder=ROOT / "examples/python")
        output = output.replace(f"{ROOT}/examples/python/", "")
        assert status == expected
        assert output.rpartition(", in ")[0] == shown.rpartition(", in ")[0]


def test_a_module_has_torchruns_surroundings_and_ends_as_usual(tmp_path):
    options = ["--standalone", "--nnodes=2", "--nproc_per_node", "1", "--rdzv-id", "x"]
    command = [*RANKTEST, *options, "-m", "script", "surroundings", "-n", "ü b"]
    status, output = run(*command, folder=tmp_path, input="typed", PYTHONPATH=str(SUBJECTS))
    assert status == 0
    assert "[rank 0] ['-n', 'ü b'] 'typed' 0 none\n" in output
    assert "[rank 1] ['-n', 'ü b'] '' 1 none\n" in output
    assert output.count("at exit: 2") == output.count("on a thread") == 2
    assert output.count("at the very end: 2") == 2
    assert (tmp_path / "unclosed1").read_text() == "kept"


def test_globals_that_a_library_holds_end_as_usual_too(tmp_path):
    _, output = run(*RANKTEST, SUBJECTS / "script.py", "held_by_a_library", folder=tmp_path)
    assert output.count("at the very end") == 2


def test_a_traceback_is_folded_and_the_rerun_line_works(tmp_path):
    shutil.copy(SUBJECTS / "script.py", tmp_path / "my scrïpt.py")
    command = [*RANKTEST, "--report=r.json", "my scrïpt.py", "layer_that_raises"]
    status, output = run(*command, folder=tmp_path)
    assert status == 1
    assert at("functional.linear").replace("script", "my scrïpt") + ": Failure\nOn rank 1" in output
    assert re.search(r"in layer_that_raises\n.*\n  \(in forward, of container.py\)\n", output, re.S)
    assert "_call_impl" not in output and "/ranktest/" not in output.partition("Debug:")[0]
    (test,) = json.loads((tmp_path / "r.json").read_text())["testsuites"][0]["testsuite"]
    assert (test["ranktest_cause"], test["ranktest_ranks"]) == ("assertion", "1")

    debug = re.search(r"^Debug: (.*)", output, re.M)[1]
    debug = debug.replace("debug=1", "debug=1 --ranktest_debug_mode=failure")
    status, output = run(debug, folder=tmp_path, input="p batch.shape\nc\n")
    assert status == 1
    assert "(Pdb rank 1) torch.Size([2])" in output


def test_a_status_fails_the_run_at_its_line():
    status, output = run(*RANKTEST, "--ranktest_debug=0", "script.py", "status", input="w\nc\n")
    assert status == 1
    assert "(Pdb rank 0)" in output and "(Pdb rank 1)" not in output
    assert f"{at('sys.exit(3)')}: Failure\nExit: rank 1 exited with status 3.\n" in output
    assert "rank 0 exited" not in output


def test_ctrl_c_shows_pythons_stacks():
    # A shell's jobs in the background inherit an ignored SIGINT.
    command = ["env", "--default-signal=INT", *RANKTEST, "script.py", "hang"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=SUBJECTS, env=variables(), text=True, **pipes) as process:
        assert process.stdout.readline() == "[rank 1] hanging\n"
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == -signal.SIGINT
    assert re.search(r"rank 1, in the program:\n +hang +\S*script.py:\d+\n +<module> ", output)


def test_a_breakpoint_has_the_terminal():
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *RANKTEST, "script.py", "prompt"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=SUBJECTS, env=variables(), **pipes) as process:
        os.close(theirs)
        for shown, typed in [("(Pdb rank 1) ", "p secret\n"), ("41", "c\n"), ("passed", "")]:
            output = ""
            while shown not in output:
                output += os.read(ours, 4096).decode()
            os.write(ours, typed.encode())
    os.close(ours)
    assert process.returncode == 0
    assert "[rank 1] went on 43" in output


@pytest.mark.parametrize("launch, seed, count", [("spawn", "random", 2), ("fork", "7", 1)])
def test_ranks_hash_alike_only_with_a_seed(launch, seed, count):
    command = [*RANKTEST, f"--ranktest_launch={launch}", "script.py", "string_hashes"]
    status, output = run(*command, PYTHONHASHSEED=seed)
    assert (status, output.count(f"{count} hashes")) == (0, 2)


@pytest.mark.parametrize("memory", ["pymalloc", "debug", "malloc"])
def test_new_objects_have_other_addresses_on_each_rank(tmp_path, memory):
    (tmp_path / "ids.py").write_text("""
import ctypes, torch
class Own: pass
objects = [[], {}, (Own,), Own(), 0.5 * len(dir()), lambda: 0, torch.ones(1), torch.nn.ReLU()]
assert all(ctypes.cast(id(one), ctypes.py_object).value is one for one in objects)
print(*(f"id={id(one)}" for one in objects))
""")
    status, output = run(*RANKTEST, "ids.py", folder=tmp_path, PYTHONMALLOC=memory)
    ids = re.findall(r"id=\d+", output)
    # Only Python's own allocator can be moved.
    assert status == 0 and len(ids if memory == "malloc" else set(ids)) == 16


def test_each_call_of_spawn_is_a_case_and_a_race_cannot_be_caught():
    status, output = run(*RANKTEST, "--gpus", "3", "script.py", "spawns")
    assert status == 1
    assert output.count("parent of 3") == 1
    assert "[rank 2] __mp_main__ has 3" in output
    assert re.search(r"passed on 3 ranks.*Race: .*failed on 3 ranks \(race\).*caught", output, re.S)
    assert "Rerun: python -m ranktest --gpus 3 script.py spawns" in output


def test_an_error_that_a_script_expects_hides_no_later_race():
    patient = "--ranktest_timeout_scale=100"
    status, output = run(*RANKTEST, patient, "--gpus", "1", "script.py", "expects_errors")
    assert status == 1 and output.count("failed on 1 rank") == output.count("Race: ") == 1


@pytest.mark.parametrize(
    "options, function, expected, text",
    [
        ("-n2", "spawns", 1, "Run the script with --gpus 2 and no -n."),
        ("-n2", "both_receive_on_gloo", 1, "failed on 2 ranks (deadlock)"),
        ("--gpus=1", "races_at_exit", 1, "failed on 1 rank (race)"),
        ("-n2", "starts_its_peers", 0, "[rank 1] total 2"),
        ("--gpus=2", "starts_its_peers", 1, "Run the script with -n 2"),
        ("--gpus=1", "makes_a_group_in_a_plain_process", 1, "nothing would check its calls"),
        ("--gpus=1", "launches_elastically", 1, "elastic_launch() is not emulated"),
    ],
)
def test_how_a_script_ends(options, function, expected, text):
    status, output = run(*RANKTEST, options, "script.py", function)
    assert status == expected
    assert text in output


def test_a_plain_process_that_imports_torch_late_may_use_it_but_make_no_group(tmp_path):
    (tmp_path / "late.py").write_text("""
import multiprocessing
def work():
    import torch, torch.distributed as dist
    print("sum", int(torch.ones(2).sum()), flush=True)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=work)
    process.start(); process.join()
""")
    status, output = run(*RANKTEST, "--gpus=1", "late.py", folder=tmp_path)
    assert status == 1 and "sum 2" in output and "nothing would check its calls" in output


@pytest.mark.parametrize("program", [["script.py"], [sys.executable, "-u", "-m", "script"]])
def test_ranktest_run_hands_over(program):
    if not (ranktest_run := shutil.which("ranktest-run")):
        pytest.skip("there is no ranktest-run on PATH")
    status, output = run(ranktest_run, "--ranktest_threads=0", *program)
    assert status == 2
    assert "bad value in --ranktest_threads=0" in output and "python -m ranktest --help" in output


@pytest.mark.parametrize(
    "words, text",
    [
        ("", "no script is given"),
        ("-m", "no script is given"),
        ("nothing.py", "there is no file nothing.py"),
        ("-m nothing", "there is no module nothing"),
        ("-n 0 script.py", "bad value in -n 0"),
        ("--gpu 2 script.py", "Did you mean --gpus?"),
        ("--nproc-per-node=many script.py", "Here it takes a number"),
        ("--no-python ./solver", "Give that to ranktest-run"),
        ("--ranktest_backend=nccl script.py", "ranktest: "),
    ],
)
def test_a_wrong_command_line_is_refused(words, text):
    status, output = run(*RANKTEST, *words.split())
    assert status == 2
    assert text in output


def test_torchruns_options_are_translated():
    line = _command_line.read(
        ["--nnodes", "1:2", "--nproc-per-node=4", "-r", "3", "--module", "a.b", "-m", "--x"]
    )
    assert line.options == ["-n", "8", "--nodes", "2"]
    assert line.program == ["-m", "a.b", "-m", "--x"]
    assert _command_line.read(["--nproc_per_node=gpu", "a.py"]).options == ["-n", "2"]


def test_an_unfit_installation_is_refused(tmp_path):
    def refusal(**more):
        status, output = run(*RANKTEST, "script.py", **more)
        assert status == 2
        return output

    cache = str(tmp_path / "cache")
    assert "there is no compiler no++" in refusal(RANKTEST_CACHE_DIR=cache, CXX="no++")
    assert "does not compile" in refusal(RANKTEST_CACHE_DIR=cache, CXX="false")
    assert "Set RANKTEST_CACHE_DIR" in refusal(RANKTEST_CACHE_DIR="/dev/null/cache")

    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("__version__ = '2.9.1+cpu'\n")
    assert "is torch 2.9.1+cpu, and ranktest works with" in refusal(PYTHONPATH=str(tmp_path))
    (tmp_path / "sitecustomize.py").write_text("import torch\n")
    assert "torch was imported before ranktest" in refusal(PYTHONPATH=str(tmp_path))


def test_build_finds_what_is_built():
    status, output = run(*RANKTEST, "--build", CXX="false")
    assert (status, output) == (0, f"ranktest: {_build.module_for_torch()} is ready.\n")
