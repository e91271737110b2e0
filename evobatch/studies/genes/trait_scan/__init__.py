"""The study of every run with the calibrated trait test, for one gene or many."""
