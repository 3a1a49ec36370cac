"""Decoys, which are related to nothing: shuffled proteins, shuffled fragments, and repeats."""

import random
from dataclasses import dataclass

from dctgpu.alignment.residue_types import AMINO_ACIDS

# Each amino acid once, and those that are common in low-complexity regions twice.
REPEAT_ALPHABET = AMINO_ACIDS + "QSPGEKN"


@dataclass(frozen=True)
class DecoySettings:
    """Lengths are in residues, and ranges include both ends."""

    kind_weights: tuple[int, int, int] = (45, 45, 10)  # proteins, fragments, repeats
    max_protein_length: int = 700
    fragment_lengths: tuple[int, int] = (15, 120)
    repeat_lengths: tuple[int, int] = (30, 200)
    repeat_unit_lengths: tuple[int, int] = (1, 8)
    tandem_fraction: float = 0.5  # of the repeats; the others draw from the unit in random order


DECOY_SETTINGS = DecoySettings()


def make_decoys(sequences: list[str], count: int, seed: int) -> list[str]:
    """Return `count` decoys. The shuffled ones take their residues from one of `sequences`."""
    rng = random.Random(seed)

    def shuffle_sequence(max_length: int) -> str:
        sequence = rng.choice(sequences)
        return "".join(rng.sample(sequence, min(len(sequence), max_length)))

    def create_protein() -> str:
        return shuffle_sequence(DECOY_SETTINGS.max_protein_length)

    def create_fragment() -> str:
        return shuffle_sequence(rng.randint(*DECOY_SETTINGS.fragment_lengths))

    def create_repeat() -> str:
        unit = rng.choices(REPEAT_ALPHABET, k=rng.randint(*DECOY_SETTINGS.repeat_unit_lengths))
        length = rng.randint(*DECOY_SETTINGS.repeat_lengths)
        if rng.random() < DECOY_SETTINGS.tandem_fraction:
            return "".join((unit * length)[:length])
        return "".join(rng.choices(unit, k=length))

    factories = [create_protein, create_fragment, create_repeat]
    return [create() for create in rng.choices(factories, DECOY_SETTINGS.kind_weights, k=count)]
