"""The shipped batch scripts and `ittd grid --submit` under a real SLURM."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from helpers import create_embedding_arrays, read_metrics, read_rows, run_command, run_failing_command, write_embeddings

from ittd.core.settings import CONFIGS

pytestmark = pytest.mark.slurm
REPOSITORY = Path(__file__).parents[2]
DOCUMENTED_COMMANDS = re.findall(r"^sbatch .*", (REPOSITORY / "docs/cluster.md").read_text(), re.MULTILINE)
TIMEOUT_SECONDS = 400
GRID = """
seeds: [0, 1]
options: {data.root: $DATA, data.num_known: 5}
axes: {method: {Threshold: {config: threshold}, DAA: {config: daa}}}
"""


def run_slurm(*command):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True).stdout.strip()


def submit_script(script, options, *arguments):
    return run_slurm("sbatch", "--parsable", *options, CONFIGS / "slurm" / f"{script}.sbatch", *arguments)


def read_job_output():
    return "".join(path.read_text() for path in Path().rglob("*.out"))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, read_job_output()
        time.sleep(0.1)


def wait_for_empty_queue():
    wait_until(lambda: not run_slurm("squeue", "--noheader"))


def wait_for_success(job_id):
    wait_for_empty_queue()
    states = re.findall(r"JobState=(\w+)", run_slurm("scontrol", "show", "job", job_id))
    assert set(states) == {"COMPLETED"}, read_job_output()


def restart_requeued_job(job_id):
    """Wait until the job is requeued, and shorten the two minutes for which SLURM would delay it."""
    pattern = re.compile(r"JobState=PENDING.*Restarts=1", re.DOTALL)
    wait_until(lambda: pattern.search(run_slurm("scontrol", "show", "job", job_id)))
    run_slurm("scontrol", "update", f"JobId={job_id}", "StartTime=now+3")  # a restart in the same second fails


@pytest.fixture
def replace_ittd(monkeypatch):
    """Put a shell script named `ittd` first on the PATH."""

    def write_script(body):
        Path("bin").mkdir()
        Path("bin/ittd").write_text(f"#!/bin/bash\n{body}\n")
        Path("bin/ittd").chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")

    return write_script


@pytest.mark.parametrize("command", DOCUMENTED_COMMANDS)
def test_a_documented_command_gives_each_task_its_cores_and_gpus(command, replace_ittd):
    replace_ittd('echo "$SLURM_CPUS_PER_TASK|$CUDA_VISIBLE_DEVICES|$*" >> tasks.txt')
    Path("configs").symlink_to(CONFIGS)
    wait_for_success(run_slurm("sbatch", "--parsable", *shlex.split(command)[1:]))
    tasks = [line.split("|") for line in Path("tasks.txt").read_text().splitlines()]
    assert len(tasks) > 1
    for core_count, visible_devices, arguments in tasks:
        requested = re.search(r"--trainer.devices (\d+)", arguments)
        assert core_count == "8"
        assert len(re.findall(r"\d+", visible_devices)) == (int(requested[1]) if requested else 1)


@pytest.mark.parametrize("script", ["seeds", "grid", "multi_gpu"])
def test_a_stopped_array_task_is_requeued_alone(script, replace_ittd):
    """The last task has the array's own job id. It exits with 75 while the other tasks are still running."""
    replace_ittd(
        'echo "$SLURM_ARRAY_TASK_ID" >> starts.txt\n'
        'if [ "$SLURM_JOB_ID" = "$SLURM_ARRAY_JOB_ID" ] && [ -z "$SLURM_RESTART_COUNT" ]; then\n'
        '    until [ "$(wc -l < starts.txt)" -ge 3 ]; do sleep 0.1; done; exit 75\n'
        "fi\n"
        "until [ -e released ]; do sleep 0.1; done"
    )
    job_id = submit_script(script, ["--array=0-2", "--ntasks-per-node=1"], "test")
    restart_requeued_job(f"{job_id}_2")
    Path("released").touch()
    wait_for_success(job_id)
    assert sorted(Path("starts.txt").read_text().split()) == ["0", "1", "2", "2"]


def test_two_task_fit_and_two_node_test(embeddings, prepare_method_case):
    fit_arguments = ("fit", f"--data.root={embeddings}", "--data.num_known=5")
    wait_for_success(submit_script("multi_gpu", ["--ntasks-per-node=2"], *fit_arguments))
    flags = ("--ckpt_path=checkpoints/daa/version_0/last.ckpt", "--model.max_new_classes=3")
    wait_for_success(submit_script("multi_node", ["--ntasks-per-node=1"], "test", *flags))
    assert read_rows(Path("logs/daa/version_0")) == read_rows(run_command("test", *prepare_method_case("daa").flags))


def test_an_error_of_all_tasks_is_printed_once():
    job_id = submit_script("multi_gpu", ["--ntasks-per-node=2"], "test", "--ckpt_path=missing.ckpt")
    wait_for_empty_queue()
    assert "ExitCode=1:0" in run_slurm("scontrol", "show", "job", job_id)
    assert read_job_output().count("missing.ckpt does not exist") == 1


def test_an_array_over_seeds(prepare_method_case):
    flags = prepare_method_case("tda").flags
    wait_for_success(submit_script("seeds", ["--array=0-1"], "test", *flags))
    results = [read_rows(run) for run in Path("logs/tda").iterdir()]
    assert len(results) == 2
    assert all(read_rows(run_command("test", *flags, f"--seed_everything={seed}")) in results for seed in (0, 1))


def test_submit_runs_only_the_missing_runs_and_writes_the_tables(embeddings, capsys):
    def run_grid(*options):
        capsys.readouterr()
        run_command("grid", "small grid.yaml", "--data", embeddings, *options)
        return capsys.readouterr().out

    Path("small grid.yaml").write_text(GRID)
    run_grid("--shard", 0, 2)
    assert "2 finished, 2 not submitted" in run_grid("--status")
    assert "`sbatch` failed" in run_failing_command(
        "grid", "small grid.yaml", "--data", embeddings, "--submit", "--sbatch=-pnone"
    )

    assert "Submitted 2 of 4 runs" in run_grid("--submit", "--sbatch=--hold")
    assert "No run is missing: 2 finished, 2 pending" in run_grid("--submit")
    run_slurm("scancel", "--me")
    wait_for_empty_queue()
    assert "2 finished, 2 failed" in run_grid("--status")

    assert "Submitted 2 of 4 runs" in run_grid("--submit", "--sbatch=--gpus=1 --time=30")
    wait_for_empty_queue()
    assert "Of 4 runs: 4 finished." in run_grid("--status"), read_job_output()
    assert [row["runs"] for row in read_rows(Path("logs/grid/small grid"), "table.csv")] == ["2", "2"]
    assert read_job_output().count("Running ") == 2


def test_a_requeue_in_mid_stream(prepare_method_case):
    stream = write_embeddings("long.npz", create_embedding_arrays(per_class=800))
    command, run = ("test", *prepare_method_case("daa").flags, f"--data.root={stream}"), Path("logs/daa/version_0")
    options = ("--data.batch_size=2", "--snapshot_seconds=0.5")
    job_id = submit_script("multi_gpu", ["--ntasks-per-node=2"], *command, *options)
    wait_until((run / "snapshot.ckpt").exists)
    run_slurm("scancel", "--signal=USR1", job_id)
    restart_requeued_job(job_id)
    assert not (run / "metrics.json").exists()
    wait_for_success(job_id)

    assert list(run.parent.iterdir()) == [run]
    expected = run_command(*command)
    assert (read_rows(run), read_metrics(run)) == (read_rows(expected), read_metrics(expected))
