"""Readers of measured runs."""
