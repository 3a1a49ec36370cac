import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import ModelError
from dctgpu.esm2.scheduler import Scheduler, SequenceChunk


@given(
    st.lists(st.lists(st.integers(5, 1500), min_size=1, max_size=12), max_size=4),
    st.sets(st.integers(0, 30), max_size=3),
    st.sampled_from([0, 1]),
)
def test_each_sequence_finishes_once_whichever_calls_run_out_of_memory(
    chunk_lengths, failing_calls, lookahead
):
    chunks = [SequenceChunk(["A" * length for length in lengths]) for lengths in chunk_lengths]
    calls = []

    def return_or_raise(value):
        calls.append(value)
        if len(calls) - 1 in failing_calls:
            raise torch.OutOfMemoryError
        return value

    def finish(plan, sequences):
        assert sequences == [plan.chunk.sequences[index] for index in plan.indices]
        return return_or_raise(plan)

    scheduler = Scheduler(window=500, batch_tokens=4096)
    plans = list(scheduler.map_batches(chunks, return_or_raise, finish, lookahead))
    failure_count = len([call for call in failing_calls if call < len(calls)])
    assert scheduler.batch_tokens == 4096 // 2**failure_count
    for chunk in chunks:
        plan_count = [plan.is_last for plan in plans].index(True) + 1
        assert all(plan.chunk is chunk for plan in plans[:plan_count])
        indices = np.concatenate([plan.indices for plan in plans[:plan_count]])
        assert sorted(indices) == list(range(len(chunk.sequences)))
        del plans[:plan_count]
    assert not plans


def test_too_little_memory_for_one_window_is_an_error():
    def start(_):
        raise torch.OutOfMemoryError

    scheduler = Scheduler(window=500, batch_tokens=4096)
    with pytest.raises(ModelError, match="too little free memory"):
        list(scheduler.map_batches([SequenceChunk(["MKVLA"])], start, finish=None, lookahead=1))
