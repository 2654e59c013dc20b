"""Formats, and arrays in several files."""
