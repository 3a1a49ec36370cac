"""On a simulated GPU, the pipeline queues work before it waits for the device."""

import dctgpu
from dctgpu.pipeline import Pipeline
from tests.helpers.simulated_device import simulate_device
from tests.helpers.synthetic import create_random_sequences


def test_the_next_forward_pass_is_queued_before_a_batch_synchronizes(tiny_checkpoint):
    chunks = [create_random_sequences([90, 80, 70], seed) for seed in range(3)]
    runtime = dctgpu.Runtime(device="cuda", batch_tokens=200)  # two batches for each chunk
    with simulate_device() as device:
        pipeline = Pipeline.load(tiny_checkpoint, dctgpu.Method(), runtime)
        device.synchronizations.clear()
        pipeline.launch_forward(pipeline.pack(chunks[0]))
        assert device.synchronizations == []
        device.kernel_calls.clear()
        launch_counts = []

        def count_launches(_residue_count):
            launch_counts.append(device.kernel_calls.count("create_contact_sums"))

        assert len(list(pipeline.run_chunks(chunks, count_launches))) == len(chunks)
    assert launch_counts == [2, 3, 4, 5, 6, 6]
