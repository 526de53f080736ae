"""`tecc.gradient`: reverse-mode differentiation, from tensor expressions to tensor expressions."""
