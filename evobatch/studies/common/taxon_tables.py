"""Reads what the settings say about taxa: the table that renames them, and the list of those with a trait."""

from collections.abc import Sequence

from evobatch.errors import InputError
from evobatch.formats.tables import read_table
from evobatch.formats.trait_tables import DEFAULT_TRAIT_NAME, TraitTable
from evobatch.phylo.matching import NameMapping
from evobatch.phylo.names import NameIndex, describe_missing_names, normalise_name
from evobatch.studies.common.gene_settings import GeneInputSettings

LISTED_STATE, UNLISTED_STATE = "present", "absent"


def read_name_mapping(settings: GeneInputSettings) -> NameMapping:
    """Return the mapping from sequence names to tips by `name_pattern` and `name_table` of `settings`.

    `name_pattern` is a regular expression whose first group is the tip name. `name_table` is a file with
    sequence names in its first column and tip names in its second. Either may be None.
    """
    tip_by_name: dict[str, str] = {}
    path = settings.name_table
    for row, name, tip in read_table(path)[[0, 1]].itertuples() if path else ():
        if name and tip and tip_by_name.setdefault(normalise_name(name), tip) != tip:
            raise InputError(f"{path}: row {row} gives {name} a second tip. Put sequence names first.")
    return NameMapping(settings.name_pattern, tip_by_name)


def build_listed_trait(trait_taxa: Sequence[str], taxa: Sequence[str]) -> TraitTable:
    """Return a table of one trait, "phenotype", with the state "present" for each of `trait_taxa`.

    `taxa` are all known taxon names; `InputError` is raised if one of `trait_taxa` is not among them. Other
    taxa have no row, and the caller gives them `UNLISTED_STATE`.
    """
    index = NameIndex(taxa)
    if missing := [name for name in trait_taxa if not index.find(name)]:
        raise InputError(f"trait_taxa has unknown taxa: {describe_missing_names(missing, taxa)}.")
    return TraitTable((DEFAULT_TRAIT_NAME,), dict.fromkeys(trait_taxa, (LISTED_STATE,)))
