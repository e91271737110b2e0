"""Task execution: the scheduler, the task pools and Ray."""
