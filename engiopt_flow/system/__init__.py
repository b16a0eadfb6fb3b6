"""Errors, files, processes and progress. Nothing here knows of designs."""
