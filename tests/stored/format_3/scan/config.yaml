# Written by evobatch. Values are taken as they stand.
study: genes
seed: 1
models:
- pgbsm_null
- pgbsm
components:
- cw
- bw
component_tests: false
switching: true
faster_foreground: false
site_classes: 2
beta_classes: 10
codon_frequencies: f3x4_mg
fixed: {}
start: {}
branch_lengths: estimated
standard_errors: true
map_samples: 128
significance: 0.05
false_discoveries: 1.0
hypotheses:
- cw
- rcw
- bw
- convergent_cw
- convergent_bw
mask_suspects: true
alignment: /data/genes
tree: /data/species.nwk
tree_number: null
phenotypes: /data/two_traits.csv
traits:
- habitat
- diet
trait_taxa: []
genetic_code: '1'
outgroup: []
foreground: []
name_pattern: null
name_table: null
complete_columns: false
ancestors: false
reference: null
history: null
calibration: null
replicates: null
stop_after: null
fit_genes: significant
example: false
download:
  alignment: null
  tree: null
