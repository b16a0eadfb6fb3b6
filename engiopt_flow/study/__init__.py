"""Studies: grids of runs from one file."""
