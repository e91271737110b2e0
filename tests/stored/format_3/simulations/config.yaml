# Written by evobatch. Values are taken as they stand.
study: simulations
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
standard_errors: false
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
generator: msmmtdna
sites: 40
shares:
  cw: null
  rcw: null
  bw: null
  convergent: null
affected: null
parameters: {}
genetic_code: '2'
kappa: 4.606
frequencies:
- - 0.2173
  - 0.2637
  - 0.3091
  - 0.21
- - 0.4179
  - 0.269
  - 0.1898
  - 0.1233
- - 0.1874
  - 0.3608
  - 0.4089
  - 0.0429
generator_frequencies: null
double_changes: 0.0
triple_changes: 0.0
stringency:
  lowest: 0.001
  highest: 0.01
  low_share: 0.2
  concentration: 0.1
  relaxed: 0.0001
  intensified: 0.01
  before_cw: null
  before_rcw: null
  before_bw: null
  population_size: 1000.0
cw_peak_shift: false
scaling: mean
shared_fitness: false
tree: null
newick: ((((t1:.1,t2:.1):.25,(t3:.1,t4:.1):.25)#1:.5,(t5:.4,(t6:.1,t7:.1):.25):.25):.75,
  (((t8:.1,t9:.1):.5,(t10:.1,(t11:.4,((t12:.1,t13:.1):.1,(t14:.1,t15:.1):.25):.25):.5)#2:.5):.5,(t16:.7,t17:.7)#3:.5):.5);
tree_scale: 1.0
outgroup: []
phenotypes: null
trait: null
fit: null
gene: null
fitness_alignment: null
fitness_table: null
analysed_taxa: []
origins: null
affected_classes: []
calibration: none
analyse: true
replicates: 2
scenarios:
  3a: {}
  3b:
    shares:
      cw: 0.05
  3c:
    shares:
      bw: 0.05
  3d:
    shares:
      cw: 0.05
      bw: 0.05
only:
- 3c
write_alignments: false
