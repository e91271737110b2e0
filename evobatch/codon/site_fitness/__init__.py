"""Site-specific amino-acid fitnesses for the mutation-selection simulator.

`estimation` fits them to an alignment by penalised likelihood, using `kernels`. `tables` reads estimated or
shipped values from CSV files into the classes of `sources`, from which the simulator draws.
"""
