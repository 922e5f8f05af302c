"""Prediction and Shapley values on the CPU."""
