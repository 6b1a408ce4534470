import os
import subprocess

import pytest


@pytest.fixture
def ptrain(tmp_path):
    """Runs the program in the test's folder."""

    def run(*arguments, status=0, **variables):
        environment = os.environ | {"TMPDIR": str(tmp_path)} | variables
        command = [os.environ["PTRAIN_PROGRAM"], *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Makes the test's folder the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
