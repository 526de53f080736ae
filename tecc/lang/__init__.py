"""What users declare: tensors and their expressions, and a NumPy evaluator for them."""
