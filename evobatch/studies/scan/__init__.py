"""The settings of `study: scan`, which maps the changes of many genes once and tests any trait against them.

A gene passes through these modules in order: `gene_inputs` finds and checks its file, `gene_reading` matches
it to the species tree, `workers` maps and scores it in the tasks of `gene_mapping` and `rounds`,
`trait_results` compares it with the other genes, `blocks` stores it, and `tables` and `findings` describe it.
`genome_map` is the stored first pass, `trait_inputs` reads what the second pass adds, and `plan` holds both.
"""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from evobatch.association.options import SCAN_HYPOTHESES
from evobatch.config.settings import InputPath, OneOf, OneOrMany, StudySettings
from evobatch.studies.common.codon_settings import CommaSeparatedNames
from evobatch.studies.common.gene_settings import GeneInputSettings
from evobatch.studies.common.trait_test_settings import TraitTestSettings

if TYPE_CHECKING:
    from evobatch.study_interface import Study

MAP_FILENAME = "substitution_map.zip"
# The settings on which a substitution map depends, besides the contents of the files.
MAPPING_SETTINGS = (
    "genetic_code",
    "complete_columns",
    "mask_suspects",
    "name_pattern",
    "name_table",
    "gene_trees",
)
FILE_SETTINGS = ("alignment", "tree", "phenotypes", "trait_taxa", "substitution_map", "example")


class Settings(GeneInputSettings, TraitTestSettings, StudySettings):
    """The settings of a scan: the genes, the traits, and the models for the codon genes that reject."""

    reusable_filename = MAP_FILENAME
    identifying_settings = ("alignment",)

    alignment: InputPath | None = Field(
        None, description="Protein or codon alignment (FASTA, PHYLIP, NEXUS), or a folder or glob of them"
    )
    gene_trees: InputPath | None = Field(
        None, description="A folder or file of trees, matched to the genes by name, on which they are mapped"
    )
    substitution_map: InputPath | None = Field(
        None,
        description="The output of an earlier scan, whose map is used again; it replaces "
        "`alignment` and `tree`",
    )
    trait_type: Literal["auto", "categorical", "continuous"] = Field(
        "auto", description="By default, a column of measurements is continuous and any other is categorical"
    )
    covariates: CommaSeparatedNames = Field(
        (), description="Columns of `phenotypes` whose effect is removed before a trait is tested"
    )
    gene_sets: InputPath | None = Field(
        None, description="A GMT file, whose members are named as the genes are"
    )
    hypotheses: Annotated[tuple[Annotated[str, OneOf(lambda: SCAN_HYPOTHESES)], ...], OneOrMany] = Field(
        SCAN_HYPOTHESES, min_length=1, description="Kinds of association that the scan looks for"
    )
    history: Literal["trait", "labels"] | None = Field(
        None,
        description="Where the trait's history comes from; by default the tree's labels if it has some "
        "and no model takes them as its foreground, or else the trait",
    )
    replicates: int | None = Field(
        None,
        ge=19,
        le=10**6,
        description="Simulated traits, which all genes share; by default from 511 for a genome to "
        "20,479 for a few genes",
    )
    stop_after: int | None = Field(
        None,
        ge=1,
        description="The tests of a gene's sites stop once this many simulated traits have done as "
        "well; by default 100",
    )
    fit_genes: Literal["significant", "all", "none"] = Field(
        "significant", description="The codon genes to which the models are fitted, for a categorical trait"
    )

    def open_study(self) -> Study:
        """Read and check the inputs, and return the scan."""
        # Deferred: this module loads numba and xarray, which `--help` and config errors must not wait for.
        from evobatch.studies.scan.study import ScanStudy

        return ScanStudy.from_files(self)
