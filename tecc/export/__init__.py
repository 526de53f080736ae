"""Writes a module's image as a `.tecc` file, or as a C library with its header."""
