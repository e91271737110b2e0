"""Readers and writers for alignments, trees and protein sequences."""
