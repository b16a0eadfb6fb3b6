"""A user's own part, from its file to a task."""
