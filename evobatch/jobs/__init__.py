"""Submission of a run to a cluster through Ray Jobs. `evobatch.job_driver` runs it there."""
