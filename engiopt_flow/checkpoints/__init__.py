"""Reads EngiOpt's checkpoints as weights and settings of our own generators."""
