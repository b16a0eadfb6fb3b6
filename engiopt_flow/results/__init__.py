"""What a run stores: its folder, metrics and pictures."""
