"""The model, ancestral reconstruction and simulation of a discrete trait on a tree."""
