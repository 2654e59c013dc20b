"""The built-in processes."""
