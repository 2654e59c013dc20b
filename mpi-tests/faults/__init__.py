"""Fails each I/O call of the real binaries in turn, and simulates power cuts.

shim.c numbers, journals and strikes the calls; shim.py runs a command under it; disk.py works
out from a journal what a power cut may leave; sweep.py puts a scenario through all of that.
"""
