# Written by evobatch. Values are taken as they stand.
study: site_fitness
seed: 1
alignment: /data/gene.fasta
tree: /data/species.nwk
genetic_code: '1'
penalty: 0.1
mutation_sites: 10
