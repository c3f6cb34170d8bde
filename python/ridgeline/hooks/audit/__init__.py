"""Evidence that a fix leaves the job's results alone.

`reach` finds the state that a piece of the job's code can touch, and `snapshot` notices changes to
it or takes them back. On those rest `dry_run`, which runs the job's code with no side effect, and
`compare`, which judges two such runs. `schedule` says when.
"""
