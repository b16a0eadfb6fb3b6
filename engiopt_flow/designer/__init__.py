"""Designs for use: conditions in, an optimized part out."""
