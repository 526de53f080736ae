"""Rewrites of a model's graph, from tensor expressions to tensor expressions."""
