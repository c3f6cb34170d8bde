"""Programs that the command carries and runs, each with a library that the user may install."""
