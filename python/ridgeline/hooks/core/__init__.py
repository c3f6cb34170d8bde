"""What every hook needs: patches, settings, messages, the spool, and the job's models."""
