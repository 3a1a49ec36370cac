"""Figures. These modules draw what they are given, and compute nothing about proteins."""
