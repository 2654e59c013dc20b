"""Draws a job from all features at once, and works out its results with xarray and NumPy.

`scans` draws the values and `files` stores them. `oracle` computes, `jobs` draws the steps and the
options, and `calls` starts a job from Python.
"""
