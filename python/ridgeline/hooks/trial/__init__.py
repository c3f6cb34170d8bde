"""What a trial of `ridgeline tune` adds to a recording: equal seeds, and a note of its results."""
