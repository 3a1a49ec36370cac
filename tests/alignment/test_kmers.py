from hypothesis import given
from hypothesis import strategies as st

from dctgpu.alignment.kmers import encode_kmers
from dctgpu.kernels.mea_align import NO_KMER


def get_valid_kmer(sequence, center):
    kmer = f"XX{sequence}XX"[center : center + 5]
    return None if "X" in kmer or len(set(kmer)) < 3 else kmer


@given(st.lists(st.text("ACDEFX", min_size=1, max_size=30), min_size=1, max_size=4))
def test_codes_are_equal_exactly_where_the_kmers_are(sequences):
    kmers = [get_valid_kmer(text, center) for text in sequences for center in range(len(text))]
    codes = encode_kmers(sequences).tolist()
    assert [code > NO_KMER for code in codes] == [kmer is not None for kmer in kmers]
    assert len(set(zip(codes, kmers, strict=True))) == len(set(codes)) == len(set(kmers))
