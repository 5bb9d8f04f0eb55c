"""Diagnostic accuracy, verification bias and control charts."""
