"""The back ends: loop IR in, code out."""
