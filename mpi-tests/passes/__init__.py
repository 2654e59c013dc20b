"""Jobs of several steps, passes or files."""
