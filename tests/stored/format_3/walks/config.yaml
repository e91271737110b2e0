# Written by evobatch. Values are taken as they stand.
study: walks
seed: 1
replicates: 6
generations: 1500
initial_distance: 2.0
landscape:
  trait_widths: []
  correlation: 0.0
  width: 1.0
  name: gaussian
  exponent: 2.0
optimum:
  speed: 0.0
  shift: 0.0
  burn_in: 0
mutation:
  mean: 0.5
  rate: 0.0001
  trait_scales: []
  correlation: 0.0
  pleiotropy: null
  modules: []
  name: exponential
dominance: 0.5
walk:
  mutations: 3
  end_frequency: 0.05
  common_frequency: 0.01
  crowded_generations: 50
inference:
  name: both
  invasion: calculated
  invasion_runs: 10000
  trials: 0
validation:
  replicates: 0
  generations: null
  mutation_rate: null
top_up:
  walks: 0
  max_replicates: 1000000
record_every: 500
trajectories: []
all_mutations: false
grid:
  axes:
    dimensions:
    - 2
    - 3
    population.ploidy:
    - 1
    - 2
  points:
  - dimensions: 2
    population:
      size: 500
      ploidy: 1
      schedule: []
  - dimensions: 2
    population:
      size: 500
      ploidy: 2
      schedule: []
  - dimensions: 3
    population:
      size: 500
      ploidy: 1
      schedule: []
  - dimensions: 3
    population:
      size: 500
      ploidy: 2
      schedule: []
