"""Linear solvers for a grid: direct in 2D, and multigrid in 3D."""
