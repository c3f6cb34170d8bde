"""Writes the edits of `tune --patch`, with LibCST, so that the user's layout and comments stay.

Each kind of edit recognises a kind of code at a place that the job was seen to run. None need be
sure of itself: src/search/verify/patch_search.cpp times each, and verifies those that it keeps.
"""
