"""Starting points for the optimiser, and searches that escape local optima."""
