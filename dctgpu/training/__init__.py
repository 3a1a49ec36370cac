"""Fits the learned heads and the E-value models."""
