"""Finds generators and tasks, and tells one version of their code from another."""
