"""Tests ci/compare_reports.py on reports of the form that GoogleTest writes."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "ci" / "compare_reports.py"


def write_report(path, verdicts):
    suites = []
    for name, verdict in verdicts.items():
        suite, test = name.split(".")
        case = {"name": test, "result": "SKIPPED" if verdict == "skipped" else "COMPLETED"}
        if verdict == "expected":
            case["ranktest_expected_cause"] = "race"
        elif verdict not in ("passed", "skipped"):
            case |= {"ranktest_cause": verdict, "failures": [{"failure": f"the reason: {verdict}"}]}
        suites.append({"name": suite, "testsuite": [case]})
    path.touch()
    path.with_suffix(".json").write_text(json.dumps({"testsuites": suites}))


def compare(real, emulated, action="compare"):
    with tempfile.TemporaryDirectory() as folder:
        write_report(Path(folder, "real-0000"), real)
        write_report(Path(folder, "emulated-0000"), emulated)
        command = [sys.executable, SCRIPT, action, folder]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class CompareReports(unittest.TestCase):
    def test_refusals_and_hangs_agree_with_findings(self):
        result = compare(
            {"A.a": "passed", "Refused.a": "passed", "Hangs.a": "timeout", "A.b": "skipped"},
            {"A.a": "passed", "Refused.a": "portability", "Hangs.a": "deadlock", "A.b": "passed"},
        )
        self.assertEqual(result.returncode, 0)
        self.assertIn("A.b was skipped", result.stdout)
        self.assertIn("Of 3 cases that were compared, 0 differ", result.stdout)

    def test_a_hang_may_be_an_error_of_nccl_and_no_other(self):
        emulated = {"Hangs.a": "deadlock"}
        self.assertEqual(compare({"Hangs.a": "ncclInternalError"}, emulated).returncode, 0)
        self.assertEqual(compare({"Hangs.a": "assertion"}, emulated).returncode, 1)
        passed = {"Hangs.a": "passed"}
        self.assertEqual(compare({"Hangs.a": "ncclInternalError"}, passed).returncode, 1)

    def test_each_difference_is_listed(self):
        result = compare(
            {"A.a": "crash", "Refused.a": "assertion", "Hangs.a": "passed"},
            {"A.a": "passed", "Refused.a": "portability", "Hangs.a": "deadlock", "A.b": "passed"},
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("A.a\n  on real GPUs: crash\n  on emulated GPUs: passed", result.stdout)
        self.assertIn("the reason", result.stdout)
        self.assertIn("4 differ", result.stdout)

    def test_a_case_with_a_bug_is_neither_run_nor_missed(self):
        emulated = {"A.a": "passed", "A.b": "expected", "Hangs.a": "deadlock"}
        self.assertEqual(compare({}, emulated, "choose").stdout, "A.a:Hangs.a\n")
        self.assertEqual(compare({"A.a": "passed", "Hangs.a": "timeout"}, emulated).returncode, 0)

    def test_a_machine_without_gpus_does_not_pass(self):
        result = compare({"A.a": "skipped"}, {"A.a": "passed"})
        self.assertEqual(result.returncode, 1)
        self.assertIn("nothing was compared", result.stdout)


if __name__ == "__main__":
    unittest.main()
