# Written by evobatch. Values are taken as they stand.
study: paths
seed: 1
table: /data/plateau.csv
columns:
  genotype: []
  fitness: []
  error: error
ancestor: []
ancestor_fitness: null
target:
- highest
mutations: []
scale: linear
missing: unknown
duplicates: refuse
fixation: equal
reversions: false
population:
  size: 5000
  ploidy: null
dominance: null
inference:
  name: both
best_orders: 100
resamples: 5
