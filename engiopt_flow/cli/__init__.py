"""The `engiopt` command: one thin module for each subcommand."""
