"""Walks with settings drawn at random, and the estimation of those settings from measurements."""
