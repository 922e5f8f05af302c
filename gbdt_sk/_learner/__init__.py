"""Boosting, written once for every device."""
