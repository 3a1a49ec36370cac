"""A build whose process receives a signal at a random moment."""

import os
import random
import signal
import subprocess
import sys
import time

import dctgpu
from dctgpu.database.manifest import is_database, read_manifest
from tests.helpers.builds import CHUNK_RESIDUES
from tests.helpers.support import ROOT, read_contents, write_random_fasta

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL)
MAX_SIGNAL_DELAY_SECONDS = 0.05
TIMEOUT_SECONDS = 300
# For each line of input, it runs the command in a child process whose standard error is the file
# of that name, and prints the child's id and then its exit code. So torch is imported only once.
FORK_SERVER = """
import os, sys
import dctgpu.commands.build, dctgpu.pipeline, numba
from dctgpu.cli.main import run

while log_path := sys.stdin.readline().strip():
    process_id = os.fork()
    if process_id == 0:
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        run()
    print(process_id, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]), flush=True)
"""


def count_chunks(database):
    return len(read_manifest(database).chunks) if is_database(database) else 0


def wait_for_commit(database, previous_chunk_count, log_path):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while count_chunks(database) == previous_chunk_count:
        messages = log_path.read_text()
        assert not messages, messages
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_build_resumes_after_any_signal(run_build, tiny_model, tmp_path):
    fasta = write_random_fasta(tmp_path / "in.fa", 400)
    database = tmp_path / "db"
    command = [sys.executable, "-c", FORK_SERVER, "build-db", fasta, "-o", database, "--quiet"]
    command += ["--model", tiny_model, "--precision", "fp32", "--batch-tokens", "2048"]
    command += ["--chunk-residues", str(CHUNK_RESIDUES)]
    rng = random.Random(0)
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        for run_index, signal_number in enumerate(SIGNALS):
            chunk_count = count_chunks(database)
            log_path = tmp_path / f"{run_index}.log"
            log_path.touch()
            print(log_path, file=server.stdin, flush=True)
            process_id = int(server.stdout.readline())
            wait_for_commit(database, chunk_count, log_path)
            time.sleep(rng.uniform(0, MAX_SIGNAL_DELAY_SECONDS))
            os.kill(process_id, signal_number)
            exit_code = int(server.stdout.readline())
            if signal_number == signal.SIGKILL:
                assert exit_code == -signal.SIGKILL
            else:
                assert exit_code == 1
                (message,) = log_path.read_text().splitlines()
                assert message.startswith("dctgpu: stopped")
            assert not dctgpu.info(database, verify=True)["finished"]
    run_build(fasta, database)
    assert read_contents(database) == read_contents(run_build(fasta, tmp_path / "reference").path)
