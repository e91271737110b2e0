"""Simulation of codon alignments on a tree.

There are two generators. `alignments.simulate_model` takes any model that can be fitted, whose site classes
`scaled_classes` converts to rate matrices. `mutation_selection` draws a fitness landscape for each site.
Both pass a `gillespie.SiteProcesses` to `alignments.simulate_processes`, which runs the kernel in `gillespie`
and returns a `SimulatedAlignment`.
"""
