"""The limits of each method, in a module that settings can import without numba."""

# All k! orders are stored, which bounds every method. The number of PA states grows even faster.
MAX_MUTATIONS = {"fa": 8, "pa": 7, "sswm": 8, "simulated": 8, "posterior": 7}
# The posterior takes sweeps to be mostly separate, and holds a sample of mutation vectors in memory.
MAX_POSTERIOR_MUTATION_SUPPLY, MAX_POSTERIOR_DIMENSIONS = 1, 200
# Above this many new mutations a generation, the posterior may claim too much for its best order.
MAX_CALIBRATED_MUTATION_SUPPLY = 0.2
