"""Finds a job's steps, times them, and records what they do."""
