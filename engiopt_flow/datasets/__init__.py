"""Datasets: computed from a task's recipe, or imported."""
