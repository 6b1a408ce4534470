"""What a release has stored predicts and resumes as it did there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from release_runs import CASES, KEPT, go_on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_runs_of_format_1(ptrain, folder, case):
    source = case()
    shutil.copytree(KEPT / case.__name__ / "checkpoints", "run/checkpoints")
    expected = json.loads((KEPT / case.__name__ / "expected.json").read_text())
    found = go_on(ptrain, source)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].ravel(), values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_their_held_out_share_cant_be_raised(ptrain, folder):
    CASES[0]()
    command = ["eval", "a.ini", "--weights", str(KEPT / CASES[0].__name__ / "checkpoints/step-2")]
    assert "on 3 samples" in ptrain(*command).stdout
    assert "trained with data.validation = 0.25" in ptrain(*command, "data.validation=0.5", status=2).stderr
    tune = ["a.ini", *command[2:], "data.validation=0.5", "data.encoding=cp1252"]
    assert "trained with data.validation = 0.25" in ptrain(*tune, status=2).stderr
    Path("t.csv").write_bytes(b"".join(Path("t.csv").read_bytes().splitlines(keepends=True)[:-1]))
    assert "isn't as it was then" in ptrain(*command, status=2).stderr
