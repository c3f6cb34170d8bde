"""What a trial of `ridgeline tune` adds to a recording: evidence of its results, and safeguards."""
