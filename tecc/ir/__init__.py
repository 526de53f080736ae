"""The loop IR: types, expressions and statements, with traversal, a printer and a verifier."""
