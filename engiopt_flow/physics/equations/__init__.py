"""The equations that a design is simulated with."""
