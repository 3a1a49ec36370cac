"""Against a real Slurm: `make test-slurm`."""

import gzip
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import dctgpu
from dctgpu.database.manifest import is_database, read_manifest, write_manifest
from dctgpu.execution import squeue
from dctgpu.execution.slurm import SlurmWork, run_on_slurm
from tests.helpers.family_databases import create_families, write_family_database
from tests.helpers.support import ROOT, read_contents, write_random_fasta

pytestmark = pytest.mark.slurm
SLURM_OPTIONS = ["--slurm", "--jobs", "2", "--sbatch", "cpus-per-task=1"]
HARDWARE_OPTIONS = ["--device", "cpu", "--threads", "1"]
TIMEOUT_SECONDS = 600


def start_on_slurm(*arguments):
    command = [sys.executable, "-m", "dctgpu", *arguments, *SLURM_OPTIONS, *HARDWARE_OPTIONS]
    return subprocess.Popen(command, cwd=ROOT)


def test_a_build_survives_a_killed_task_and_a_preempted_one(tiny, tmp_path):
    fasta = write_random_fasta(tmp_path / "in put $(x).fa", 3000)
    database = tmp_path / "my db;.dctdb"
    options = ["--model", tiny.model, "--precision", "fp32", "--chunk-residues", "400"]
    process = start_on_slurm("build-db", fasta, "-o", database, *options)
    log_directory = tmp_path / f"{database.name}.slurm"
    # submitit has Slurm announce a preemption with USR2.
    for shard, signal in ((1, "KILL"), (2, "USR2")):
        while not is_database(log_directory / f"{shard}of2.dctdb"):
            assert process.poll() is None
            time.sleep(0.05)
        array_id = (log_directory / "queued").read_text().split()[0]
        subprocess.run(["scancel", f"--signal={signal}", f"{array_id}_{shard - 1}"], check=True)
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert (log_directory / "queued").read_text().split()[0] != array_id
    assert "Requeued" in "".join(log.read_text() for log in log_directory.glob("*_log.out"))
    expected = dctgpu.build_db(fasta, tmp_path / "reference", chunk_residues=400, runtime=tiny).path
    assert read_contents(database)[:2] == read_contents(expected)[:2]


def test_a_search_merges_its_shards_in_query_order(tiny, tmp_path):
    fasta = write_random_fasta(tmp_path / "in.fa", 1200)
    database = dctgpu.build_db(fasta, tmp_path / "db", runtime=tiny).path
    options = ["-k", "1", "--columns", "query,target", "-o", tmp_path / "hits.tsv"]
    assert start_on_slurm("search", fasta, database, *options).wait(TIMEOUT_SECONDS) == 0
    assert (tmp_path / "hits.tsv").read_text().splitlines()[1:] == [
        f"p{index}\tp{index}" for index in range(1200)
    ]


def test_cluster_gives_the_result_of_one_process(tmp_path):
    database = write_family_database(tmp_path / "in.dctdb", create_families(20, 5, cosine=0.8))
    options = ["-o", tmp_path / "clusters.parquet", "--representatives", tmp_path / "out.dctdb"]
    assert start_on_slurm("cluster", database, *options).wait(TIMEOUT_SECONDS) == 0
    assert pq.read_table(tmp_path / "clusters.parquet").equals(dctgpu.cluster(database))
    assert len(dctgpu.Database(tmp_path / "out.dctdb")) == 20


def test_restart_keeps_the_shards_unless_the_input_is_valid(tiny, tmp_path):
    old_fasta = write_random_fasta(tmp_path / "old.fa", 5)
    shard = tmp_path / "db.slurm" / "1of2.dctdb"
    dctgpu.build_db(old_fasta, shard, shard=dctgpu.Shard(1, 2), runtime=tiny)
    new_fasta = write_random_fasta(tmp_path / "new.fa", 20_000, seed=1)
    truncated = tmp_path / "truncated.fa.gz"
    truncated.write_bytes(gzip.compress(new_fasta.read_bytes())[:-100])
    arguments = (tmp_path / "db", dctgpu.Slurm(jobs=2))
    with pytest.raises(dctgpu.DatabaseError, match="finished shard"):
        dctgpu.build_db_on_slurm(new_fasta, *arguments, runtime=tiny, restart=True)
    manifest = read_manifest(shard)
    write_manifest(shard, replace(manifest, job=replace(manifest.job, input_digest=None)))
    with pytest.raises(dctgpu.InputError, match="truncated"):
        dctgpu.build_db_on_slurm(truncated, *arguments, runtime=tiny, restart=True)
    assert is_database(shard)
    write_random_fasta(new_fasta, 7, seed=1)
    assert dctgpu.build_db_on_slurm(new_fasta, *arguments, runtime=tiny, restart=True).proteins == 7


class ShellWork:
    """Tasks that are shell commands, to test the scheduling without a model."""

    def __init__(self, directory):
        self.directory = directory
        self.log_directory = directory / "out.slurm"

    def run(self, options, merge_options=None, *, command="true", uses_gpu=False, **changes):
        directory = self.directory

        def run_command(name, command):
            report = 'echo "$SLURM_CLUSTER_NAME $SLURM_JOB_PARTITION gpu=${SLURM_GPUS_ON_NODE:-0}"'
            script = f"{report} >>{name}.starts; {command}"
            subprocess.run(["bash", "-c", script], cwd=directory, check=True)

        work = SlurmWork(
            run_shard=lambda shard: run_command(shard.index, f"SHARD={shard.index}; {command}"),
            merge=lambda: run_command("merge", "true"),
            has_result=lambda shard: True,
            identity="work",
            uses_gpu=uses_gpu,
        )
        slurm = dctgpu.Slurm(jobs=2, options=options, merge_options=merge_options or {})
        run_on_slurm(slurm, self.log_directory, replace(work, **changes))

    def read_starts(self, name):
        path = self.directory / f"{name}.starts"
        return path.read_text().splitlines() if path.exists() else []

    def count_submissions(self):
        return len(list(self.log_directory.glob("*_submission.sh")))

    def get_array_id(self):
        return (self.log_directory / "queued").read_text().split()[0]

    def release(self):
        (self.directory / "released").touch()


BLOCK_UNTIL_RELEASED = "until [ -e released ]; do sleep 0.1; done"


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setattr(squeue, "POLL_INTERVAL_SECONDS", 0.2)
    monkeypatch.chdir(ROOT)
    shell_work = ShellWork(tmp_path)
    yield shell_work
    shell_work.release()


@pytest.fixture
def wrap_squeue(tmp_path, monkeypatch):
    """Put a shell script before squeue on the PATH. `$SQUEUE` in it is the real program."""
    program = shutil.which("squeue")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def write_wrapper(script):
        (tmp_path / "bin" / "squeue").write_text(f"#!/bin/sh\nSQUEUE={program}\n{script}\n")
        (tmp_path / "bin" / "squeue").chmod(0o755)

    return write_wrapper


def wait_until(condition, future):
    while not condition():
        assert not future.done(), future.result()
        time.sleep(0.1)


def test_the_merge_requests_a_gpu_where_the_partition_requires_one(work):
    work.run({"partition": "gpu"}, uses_gpu=True)
    assert work.read_starts(1) == work.read_starts("merge") == ["test gpu gpu=1"]
    assert work.count_submissions() == 2


@pytest.mark.parametrize("has_array_ended", [False, True])
def test_a_rejected_merge_does_not_orphan_the_array(work, has_array_ended):
    options = {"partition": "gpu"}
    with pytest.raises(dctgpu.DctgpuError, match=r"requires a GPU.*--merge-sbatch"):
        work.run(options, options, command=BLOCK_UNTIL_RELEASED, uses_gpu=True)
    with pytest.raises(dctgpu.DctgpuError, match=f"still active .{work.get_array_id()}"):
        work.run(options, identity="other work")
    work.release()
    if has_array_ended:
        jobs = [squeue.SlurmJob(work.get_array_id())]
        squeue.wait_for_jobs(jobs, lambda: False, just_submitted=True)
    work.run(options, {"partition": "main"}, uses_gpu=True)
    assert work.read_starts(1) == ["test gpu gpu=1"]
    assert work.read_starts("merge") == ["test main gpu=0"]
    assert work.count_submissions() == 2


def test_a_second_command_is_rejected_while_the_first_waits(work):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(work.run, {}, command=BLOCK_UNTIL_RELEASED)
        wait_until(lambda: work.read_starts(1), future)
        try:
            with pytest.raises(dctgpu.DctgpuError, match="another process"):
                work.run({})
        finally:
            work.release()
        future.result()
    assert work.count_submissions() == 2


def test_environment_variables_neither_hide_nor_redirect_jobs(work, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "gpu")
    monkeypatch.setenv("SQUEUE_NAMES", "unrelated")
    monkeypatch.setenv("SBATCH_PARTITION", "hidden")
    work.run({"partition": "main"})
    assert work.read_starts(1) == ["test main gpu=0"]
    assert work.count_submissions() == 2


def test_jobs_in_a_hidden_partition_are_awaited(work, wrap_squeue):
    wrap_squeue('exec setpriv --reuid=65534 "$SQUEUE" "$@"')  # nothing is hidden from root
    work.run({"partition": "hidden"})
    assert work.read_starts("merge") == ["test hidden gpu=0"]
    assert work.count_submissions() == 2


@pytest.mark.parametrize(
    ("options", "merge_options", "environment", "merge_cluster"),
    [
        ({"clusters": "other"}, {}, {}, "other"),
        ({}, {}, {"SBATCH_CLUSTERS": "other"}, "other"),
        ({"clusters": "other"}, {"partition": "main"}, {}, "test"),
    ],
)
def test_jobs_on_another_cluster_are_awaited(
    work, monkeypatch, options, merge_options, environment, merge_cluster
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    work.run(options, merge_options)
    assert work.read_starts(1) == ["other main gpu=0"]
    assert work.read_starts("merge") == [f"{merge_cluster} main gpu=0"]
    assert work.count_submissions() == 2


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [("echo down >&2; exit 1", "squeue failed: down"), (":", "does not list")],
)
def test_a_failing_squeue_ends_the_wait_but_not_the_jobs(
    work, wrap_squeue, monkeypatch, script, expected_message
):
    monkeypatch.setattr(squeue, "SQUEUE_TIMEOUT_SECONDS", 2)
    wrap_squeue(script)
    with pytest.raises(dctgpu.DctgpuError, match=expected_message):
        work.run({}, command=BLOCK_UNTIL_RELEASED)
    monkeypatch.setattr(squeue, "SQUEUE_TIMEOUT_SECONDS", 60)
    # The rerun's first squeue fails too, and its second one releases the shards.
    marker = work.directory / "failed-once"
    wrap_squeue(
        f"[ -e {marker} ] || {{ touch {marker}; exit 1; }}\n"
        f'touch {work.directory}/released; exec "$SQUEUE" "$@"'
    )
    work.run({})
    assert len(work.read_starts("merge")) == 1
    assert work.count_submissions() == 2


@pytest.mark.parametrize(
    "options",
    [
        {"mem-per-gpu": "100M", "gpu-bind": "closest", "requeue": ""},
        {"cpus-per-gpu": "2", "gres": "scratch:1"},
    ],
)
def test_per_gpu_options_keep_the_gpu_request(work, options):
    work.run(options, uses_gpu=True)
    assert work.read_starts(1) == ["test main gpu=1"]
    assert work.read_starts("merge") == ["test main gpu=0"]


def test_a_task_at_its_time_limit_is_requeued(work):
    # The warning signal is due 90 s before the limit, so Slurm sends it at its next check.
    command = f'[ $SHARD = 2 ] || [ -n "$SLURM_RESTART_COUNT" ] || {BLOCK_UNTIL_RELEASED}'
    with ThreadPoolExecutor() as pool:
        future = pool.submit(work.run, {}, command=command)
        wait_until(lambda: work.read_starts(1), future)
        update = ["scontrol", "update", f"JobId={work.get_array_id()}_0"]
        subprocess.run([*update, "TimeLimit=1"], check=True)
        wait_until((work.log_directory / "1of2.interrupted").exists, future)
        subprocess.run([*update, "TimeLimit=60"], check=True)
        future.result()
    assert len(work.read_starts(1)) == 2
    assert work.count_submissions() == 2


def test_interruptions_without_requeueing_use_no_attempt(work):
    interrupt = "scancel --signal=USR2 $SLURM_JOB_ID.0; sleep 60"
    work.run(
        {"no-requeue": ""},
        command=f"[ $SHARD = 2 ] || [ $(wc -l <1.starts) -gt 3 ] || {{ {interrupt}; }}",
    )
    assert [len(work.read_starts(name)) for name in (1, 2, "merge")] == [4, 1, 1]


def test_a_failing_task_is_tried_three_times(work):
    with pytest.raises(dctgpu.DctgpuError, match="1of2 failed 3 times"):
        work.run({}, command="[ $SHARD = 2 ]")
    assert [len(work.read_starts(name)) for name in (1, 2, "merge")] == [3, 1, 0]
