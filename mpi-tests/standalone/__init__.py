"""The store and the runner, which need no job."""
