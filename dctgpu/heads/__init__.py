"""Fingerprints, structure vectors, TM-scores and the null model."""
