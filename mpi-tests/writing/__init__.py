"""The merged files and their formats."""
