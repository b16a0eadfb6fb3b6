import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("--help", "0.5 s"),
        ("list", "0.5 s"),
        ("design --volfrac 0.3 --forcedist 0.25 --out beam.npy --overwrite", "5 s"),
    ],
)
def test_start_up(compare, tmp_path, arguments, target):
    def call():
        command = [sys.executable, "-m", "engiopt_flow", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    call()
    compare(f"engiopt {arguments.split()[0]}, whole process", call, target=target)
