"""What problems and generators are, and the values that pass between them. It needs only numpy."""
