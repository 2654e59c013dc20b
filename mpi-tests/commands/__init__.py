"""The commands that run no job, and the manual."""
