from dctgpu import Method, Runtime
from dctgpu.pipeline import Pipeline
from dctgpu.training.batch_mapping import SequenceRows, map_in_input_order
from tests.helpers.synthetic import create_random_sequences


def test_rows_of_several_batches_return_in_input_order(tiny_checkpoint):
    lengths = [20, 90, 7, 55, 80, 31]
    pipeline = Pipeline.load(tiny_checkpoint, Method(), Runtime(device="cpu", batch_tokens=128))

    def compute_lengths(batch):
        batch_lengths = batch.offsets.diff()
        return {
            "sequence": SequenceRows.per_sequence(batch_lengths),
            "residue": SequenceRows.per_residue(batch_lengths[batch.protein_index], batch),
        }

    sequences = create_random_sequences(lengths)
    residue_counts = []
    rows = map_in_input_order(pipeline, sequences, compute_lengths, residue_counts.append)
    assert rows["sequence"].tolist() == lengths
    assert rows["residue"].tolist() == [length for length in lengths for _ in range(length)]
    assert len(residue_counts) > 1
    assert sum(residue_counts) == sum(lengths)
