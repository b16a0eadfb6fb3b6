"""The rules that improve a design."""
