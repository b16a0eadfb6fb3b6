"""EngiBench's real container code, against programs that behave as Docker and Apptainer do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from mocks import install_programs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the programs are scripts")

RUN = """
import time
arguments = sys.argv[1:]
if arguments[0] == "run":
    sys.stdin.buffer.read()
    print("FEniCS says hello")
    if "--name" in arguments:  # names are unique among running containers
        os.mkdir(os.path.join(os.environ["ENGINE"], arguments[arguments.index("--name") + 1]))
    if sys.argv[0].endswith("apptainer"):
        assert open(next(a for a in arguments if a.endswith(".sif"))).read() == os.environ["IMAGE"]
    time.sleep(0.5)
    output = arguments[-1].replace("/home/fenics/shared", os.getcwd())
    os.makedirs(os.path.dirname(output))
    open(output, "w").write(arguments[-2])
elif arguments[0] == "pull":
    open(os.path.join(os.environ["ENGINE"], "pulls"), "a").write(".")
    open("pyadjoint_master.sif", "x").write("pulled")
"""
SCRIPT = """
import numpy as np, engiopt_flow as ef
task = ef.load_task("heatconduction2d", backend="engibench", workers=2)
print(task.simulate(np.ones((4, 101, 101)), {"length": [0.1, 0.2, 0.3, 0.4]}).tolist())
"""


@pytest.mark.parametrize(
    ("engine", "image", "pulls"),
    [("docker", "", ""), ("apptainer", "pulled", "."), ("apptainer", "mine", "")],
)
def test_two_workers_share_an_engine(monkeypatch, empty_cache, engine, image, pulls):
    install_programs(monkeypatch, **{engine: RUN})
    Path("pulls").touch()
    if image == "mine":
        Path("pyadjoint_master.sif").write_text(image)
    settings = {"CONTAINER_RUNTIME": engine, "ENGINE": str(Path.cwd()), "IMAGE": image}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | settings)
    assert printed.decode().strip() == "[0.1, 0.2, 0.3, 0.4]"
    assert Path("pulls").read_text() == pulls
