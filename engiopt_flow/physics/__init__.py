"""Finite elements, filters and optimizers. Nothing here imports torch or knows of datasets."""
