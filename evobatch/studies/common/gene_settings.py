"""The settings that say which files hold real genes, their tree and their traits, and how to read them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from evobatch.config.settings import InputPath, SettingsSection
from evobatch.errors import InputError
from evobatch.studies.common.codon_settings import CommaSeparatedNames


def _resolve_file_or_taxon(value: str | Path) -> str | Path:
    """Return `value` as an absolute path if it names an existing file, and otherwise as a taxon name."""
    path = Path(os.path.expanduser(value))  # noqa: PTH111
    return path.resolve() if os.path.isfile(path) else str(value)  # noqa: PTH113


FileOrTaxon = Annotated[str | Path, AfterValidator(_resolve_file_or_taxon)]


class GeneInputSettings(SettingsSection):
    """The input settings that a scan and an analysis of single genes have in common."""

    alignment: InputPath | None = Field(
        None, description="Codon alignment (FASTA, PHYLIP, PAML or NEXUS), or a folder or glob of them"
    )
    tree: InputPath | None = Field(
        None, description="Newick or NEXUS tree; by default the tree inside a NEXUS alignment"
    )
    phenotypes: InputPath | None = Field(
        None, description="CSV, TSV or Excel table of taxa and their trait states"
    )
    sheet: str | None = Field(None, description="The sheet of `phenotypes`, if it is a workbook with several")
    taxon_columns: CommaSeparatedNames = Field(
        (), description="The column of `phenotypes` that names the taxa, or several to join; found if empty"
    )
    traits: CommaSeparatedNames = Field(
        (), description="Columns of `phenotypes` to analyse; by default all that are traits"
    )
    trait_taxa: CommaSeparatedNames = Field(
        (), description="In place of `phenotypes`: the taxa that have the trait, which all others lack"
    )
    genetic_code: str = Field(
        "1", description="NCBI number or name, such as 2 or vertebrate_mitochondrial; a MEGA file may set it"
    )
    outgroup: CommaSeparatedNames = Field((), description="Taxon or taxa to root the tree on, or `midpoint`")
    foreground: CommaSeparatedNames = Field(
        (),
        description="Branch labels that together mark the foreground, if the tree has several",
    )
    name_pattern: str | None = Field(
        None, description="Regular expression whose first group turns a sequence's name into its tip's"
    )
    name_table: InputPath | None = Field(None, description="Table of sequence names and their tips' names")
    complete_columns: bool = Field(False, description="Drop codon columns with any gap or ambiguity")
    reference: FileOrTaxon | None = Field(
        None, description="A taxon, or a FASTA file of one protein, in whose numbering sites are also given"
    )
    example: bool = Field(False, description="Use the simulated example for any input file not given")

    @model_validator(mode="before")
    @classmethod
    def _apply_code_table(cls, values: Any) -> Any:
        """Return the raw settings `values`, with an unset `genetic_code` taken from a MEGA `alignment`."""
        if not isinstance(values, dict) or "genetic_code" in values or not values.get("alignment"):
            return values
        # Deferred: this loads NumPy, which `--help` must not wait for.
        from evobatch.formats.molecular.sequence_files import read_code_table

        with suppress(InputError):  # the study reports a file that is invalid
            if code_table := read_code_table(Path(os.path.expanduser(str(values["alignment"])))):  # noqa: PTH111
                return values | {"genetic_code": code_table}
        return values

    @model_validator(mode="after")
    def _require_trait_table(self) -> Self:
        """Return these settings, or raise `ValueError` if they describe a trait table that is not given."""
        if not self.phenotypes and (self.sheet is not None or self.taxon_columns):
            raise ValueError("`sheet` and `taxon_columns` describe a trait table: give phenotypes=FILE")
        return self

    @field_validator("name_pattern")
    @classmethod
    def _validate_name_pattern(cls, pattern: str | None) -> str | None:
        """Return `pattern` unchanged, or raise `ValueError` if it is not a valid regular expression."""
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        return pattern
