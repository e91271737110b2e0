"""The table of docs/calibration.md for one trait and many genes that are simulated without any association.

python -m benchmarks.fixed_trait
"""

import tempfile
from pathlib import Path

import evobatch
from benchmarks.common import format_table

# In both trees the trait arises on the longest branches, so it outranks most simulated traits in any gene.
EXAMPLE_NEWICK = (
    "((((a:0.09,b:0.35)#1:0.87,(c:0.35,d:0.19):0.15):0.24,(e:0.4,f:0.21):0.34):0.09,"
    "((((g:0.23,(h:0.18,i:0.12):0.04)#1:0.92,j:0.36):0.18,(k:0.27,l:0.29):0.32):0.18,"
    "((m#1:0.95,(n:0.13,o:0.28):0.29):0.1,((p:0.26,q:0.21):0.24,r#1:1.03):0.21):0.22):0.09);"
)
EXTREME_NEWICK = (
    "(((a:0.05,b:0.1):0.1,(c#1:0.7,(d:0.08,e:0.12):0.05):0.07):0.05,"
    "((((f:0.1,g:0.06)#1:0.6,(h:0.2,i:0.1):0.1):0.04,((j:0.1,k:0.15):0.06,(l:0.07,(m:0.1,n:0.04):0.03):0.1)"
    ":0.1):0.03,((o#1:0.8,(p:0.1,q:0.1):0.1):0.05,((r:0.1,s:0.2):0.05,(t:0.05,(u:0.1,v:0.1):0.08):0.1):0.04)"
    ":0.1):0.02);"
)
DESIGNS = (
    ("example", EXAMPLE_NEWICK, 300),
    ("example", EXAMPLE_NEWICK, 40),
    ("extreme", EXTREME_NEWICK, 300),
)
RUN_SETTINGS = {"executor": "serial", "report": False}


def simulate_null_genes(directory, newick, **settings):
    """Simulate genes in `directory`, and return the settings that test them against the trait of `newick`.

    The labels of `newick` mark the trait's origins, and `settings` go to `experiment=simulate`.
    """
    evobatch.run("simulate", RUN_SETTINGS | settings | {"newick": newick}, output=directory)
    (tree_path := directory / "unlabelled.nwk").write_text(newick.replace("#1", ""))
    paths = {
        "alignment": directory / "alignments",
        "tree": tree_path,
        "phenotypes": directory / "phenotypes.csv",
    }
    return RUN_SETTINGS | paths | {"fit_genes": "significant"}


def tabulate_false_positive_rates(gene_count=1000, seed=101):
    """Return a Markdown table of the rejection rates of both tests, on `gene_count` genes of each design."""
    rows = []
    for name, newick, site_count in DESIGNS:
        with tempfile.TemporaryDirectory() as directory:
            settings = simulate_null_genes(
                Path(directory), newick, sites=site_count, replicates=gene_count, seed=seed
            )
            for experiment in ("pgbsm", "scan"):
                results = evobatch.run(experiment, settings)
                rates = [
                    f"{(results[variable] <= 0.05).mean('gene').max().item():.1%}"
                    for variable in ("p_value", "hypothesis_p_value")
                ]
                rows.append([name, site_count, f"`{experiment}`", *rates])
    return format_table(["Tree", "Codons", "Experiment", "All hypotheses", "Worst single hypothesis"], rows)


if __name__ == "__main__":
    print(tabulate_false_positive_rates())
