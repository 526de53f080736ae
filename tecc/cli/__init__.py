"""The `tecc` command."""
