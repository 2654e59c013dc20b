"""Resumes, retries, crashes, damage and refusals."""
