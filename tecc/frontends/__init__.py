"""Importers, which turn the models of other frameworks into tensor expressions."""
