"""submitit's real scripts, against an sbatch that refuses what Slurm's does."""

import json
import os
from pathlib import Path

import pytest
from mocks import install_programs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the programs are scripts")

SBATCH = """
import re, subprocess
from pathlib import Path
script = Path(sys.argv[1]).read_text()
flags = dict(re.findall(r"^#SBATCH --([\\w-]+)=?(.*)", script, re.M))
if len({"mem", "mem-per-cpu", "mem-per-gpu"} & flags.keys()) > 1:
    sys.exit("sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
last = int(re.match(r"0-(\\d+)", flags.get("array", "0-0"))[1])
if last >= 2:
    sys.exit("sbatch: error: Batch job submission failed: Invalid job array specification")
job = str(len(list(Path().glob("script-*"))) + 1)
Path(f"script-{job}").write_text(script)
for task in range(last + 1) if os.environ.get("RUN_JOBS") else sys.exit("sbatch: error: closed"):
    array = {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": str(task)} if last else {}
    command = ["bash", "-c", "sleep 1; " + script]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.Popen(command, env=os.environ | array | {"SLURM_JOB_ID": job}, **quiet)
print("Submitted batch job", job)
"""
SRUN = "os.execv(sys.executable, sys.argv[sys.argv.index('-u') - 1 :])"
STUDY = 'generators = ["nearest"]\npreset = "smoke"\nshape = "10x20"\n[slurm]\n'


@pytest.fixture(autouse=True)
def cluster(monkeypatch, empty_cache):
    config = "print('MaxArraySize            = 2')"
    install_programs(monkeypatch, sbatch=SBATCH, srun=SRUN, scontrol=config, sacct="", scancel="")


def test_the_authors_request_can_be_written(engiopt):
    Path("study.toml").write_text(
        STUDY + 'slurm_mem_per_cpu = "7G"\nslurm_setup = ["module load stack"]\n'
        'slurm_additional_parameters = { gpus = "rtx_4090:1" }'
    )
    assert "Slurm refused" in engiopt("study", "study.toml", "--executor", "slurm")[2]
    script = Path("script-1").read_text()
    for line in ("#SBATCH --mem-per-cpu=7G", "#SBATCH --gpus=rtx_4090:1", "module load stack"):
        assert line in script.splitlines()
    assert "gpus-per-node" not in script


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('mem_gb = 4\nslurm_mem_per_cpu = "7G"', "only one of mem_gb and mem_per_cpu"),
        ("slurm_setup = [1]", "slurm_setup must be a list of commands"),
        ('slurm_partition = ["a"]', "slurm_partition must be a single value"),
        ('slurm_gpus = "a:1"', "'slurm_gpus'"),
    ],
)
def test_a_faulty_table_names_its_key(engiopt, table, words):
    Path("study.toml").write_text(STUDY + table)
    status, _, error = engiopt("study", "study.toml", "--executor", "slurm")
    assert (status, words in error) == (2, True), error


def test_a_dataset_is_spread_over_arrays_of_the_allowed_size(engiopt, monkeypatch):
    monkeypatch.setenv("RUN_JOBS", "1")
    build = "data", "build", "--problem", "beams3d", "--shape", "4x4x4", "--rows", 7, "--json"
    with monkeypatch.context() as patch:
        patch.setattr("engiopt_flow.tasks.beams3d.Beams3D.reference_batch", None)
        status, spread, error = engiopt(*build, "--executor", "slurm")
        assert status == 0, error
        assert engiopt(*build, "--executor", "slurm")[1] == spread
    assert len(list(Path().glob("script-*"))) == 2
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "local")
    assert json.loads(engiopt(*build, "--workers", 1)[1])["splits"] == json.loads(spread)["splits"]
