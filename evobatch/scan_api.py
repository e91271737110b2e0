"""The Python interface to a scan of objects in memory, and to the tables of any run.

Heavy libraries are imported on first use, because `--help` and every worker load this module.
"""

# Without this, `inspect.signature` would evaluate names that only a type checker imports.
from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evobatch.api import FilePath
from evobatch.errors import InputError, format_suggestion

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from evobatch.studies.scan import Settings
    from evobatch.studies.scan.genome_map import GenomeMap


def map_substitutions(
    alignments: FilePath | Iterable[FilePath] | Mapping[str, Any], tree: FilePath, **settings: Any
) -> GenomeMap:
    """Map the amino-acid changes of genes onto a species tree, for `scan_traits` to test. Nothing is written.

    Parameters
    ----------
    alignments
        Proteins or codons: a file, directory or glob; a list of files; or a mapping from gene name to a file,
        a Biopython alignment or a dict of sequences by species.
    tree
        The path of the species tree, or its Newick text.
    **settings
        Any of `outgroup`, `genetic_code`, `gene_trees`, `name_pattern`, `name_table`, `complete_columns` and
        `mask_suspects`, as on the command line.

    Returns
    -------
    GenomeMap
        The map, in memory. Its attribute `genes` lists the names of the genes.

    Raises
    ------
    InputError
        If a setting or an input is invalid. One unusable gene among others gets a `status` in a scan instead.
    """
    from evobatch.batch.running.in_memory import run_rounds_in_memory
    from evobatch.formats.molecular.sequence_files import parse_tree
    from evobatch.studies.scan import MAPPING_SETTINGS
    from evobatch.studies.scan.gene_inputs import (
        GeneInputs,
        build_gene_name_test,
        prepare_species_tree,
        read_species_tree,
    )
    from evobatch.studies.scan.gene_mapping import GeneMapping
    from evobatch.studies.scan.gene_sources import collect_gene_sources

    if unknown_names := settings.keys() - {*MAPPING_SETTINGS, "outgroup"}:
        name = min(unknown_names)
        raise InputError(
            f"map_substitutions has no setting `{name}`.{format_suggestion(name, MAPPING_SETTINGS)}"
        )
    validated_settings, genes = _validate_settings(settings), collect_gene_sources(alignments)
    if isinstance(tree, str) and "(" in tree and not os.path.isfile(tree):  # noqa: PTH113
        is_name = build_gene_name_test(genes, validated_settings)
        species_tree = prepare_species_tree(parse_tree(tree, is_name)[0], validated_settings)
    else:
        species_tree = read_species_tree(Path(tree).expanduser(), genes, validated_settings)[0]
    mapping = GeneMapping(GeneInputs(genes, species_tree, validated_settings), [], validated_settings)
    return mapping.build_map(run_rounds_in_memory(lambda _: [mapping.build_tasks()]))[0]


def scan_traits(
    substitution_map: GenomeMap | FilePath,
    traits: pd.DataFrame | pd.Series,
    *,
    covariates: str | Sequence[str] | pd.DataFrame | None = None,
    gene_sets: FilePath | Mapping[str, Iterable[str]] | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Test mapped genes for association with traits, as `experiment=scan` does. Nothing is written.

    Parameters
    ----------
    substitution_map
        What `map_substitutions` returned, or the output directory of an earlier scan.
    traits
        A column for each trait, indexed by taxon. A missing value is an unknown state.
    covariates
        The names of the columns of `traits` whose effect is removed, or a frame of such columns.
    gene_sets
        The path of a GMT file, or the genes of each set by its name.
    **settings
        Further settings by command-line key, such as `seed`, `significance`, `trait_type` or `fit_genes`.

    Returns
    -------
    xarray.Dataset
        The variables of a scan's results.nc, in memory, with the findings as a JSON attribute.

    Raises
    ------
    InputError
        If a setting or an input is invalid.
    """
    import pandas as pd

    from evobatch.batch.running.in_memory import run_rounds_in_memory
    from evobatch.batch.storage.in_memory import build_dataset_in_memory
    from evobatch.formats.gene_sets import read_gene_sets
    from evobatch.studies.scan import FILE_SETTINGS
    from evobatch.studies.scan.gene_inputs import adopt_stored_map
    from evobatch.studies.scan.gene_mapping import GeneMapping
    from evobatch.studies.scan.genome_map import GenomeMap
    from evobatch.studies.scan.plan import ScanPlan
    from evobatch.studies.scan.study import ScanStudy

    if unused_names := settings.keys() & FILE_SETTINGS:
        raise InputError(
            f"scan_traits takes its inputs as arguments, so it has no setting `{min(unused_names)}`."
        )
    if not isinstance(traits, pd.DataFrame | pd.Series):
        raise InputError(
            f"traits must be a pandas DataFrame that is indexed by taxon, not a {type(traits).__name__}."
        )
    table = traits.to_frame(traits.name or "phenotype") if isinstance(traits, pd.Series) else traits
    if isinstance(covariates, pd.DataFrame | pd.Series):
        covariate_table = pd.DataFrame(covariates)
        table = table.drop(columns=covariate_table.columns, errors="ignore").join(covariate_table)
        covariates = list(map(str, covariate_table.columns))
    if not isinstance(substitution_map, GenomeMap):
        substitution_map = GenomeMap.from_archive(Path(substitution_map).expanduser())
    if isinstance(gene_sets, str | os.PathLike):
        gene_sets = read_gene_sets(Path(gene_sets).expanduser())
    validated_settings = _validate_settings(
        settings | {"covariates": covariates if isinstance(covariates, str) else list(covariates or ())}
    )
    mapping = GeneMapping(
        None, [adopt_stored_map(substitution_map, None, validated_settings)], validated_settings
    )
    members_by_set = (
        None if gene_sets is None else {str(name): list(members) for name, members in gene_sets.items()}
    )
    study = ScanStudy(ScanPlan(validated_settings, mapping, table, members_by_set), {})
    config = validated_settings.model_dump(mode="json") | dict(substitution_map.mapping_settings)
    return build_dataset_in_memory(
        study, run_rounds_in_memory(study.iter_task_rounds), {"study": "scan", **config}
    )


def get_table(results: xr.Dataset | FilePath, name: str) -> pd.DataFrame:
    """Return one of the tables of a run.

    Parameters
    ----------
    results
        A dataset from `run`, `open_results`, `fit` or `scan_traits`, or the path of a run. If genes, a trait
        or grid points are selected from it, the table has only their rows.
    name
        The table's file name, with or without ".csv", such as "summary" or "sites".

    Returns
    -------
    pandas.DataFrame
        The rows and columns of that file.

    Raises
    ------
    InputError
        If the run has no such table.
    """
    from evobatch.report.result_tables import build_result_table
    from evobatch.results.results_io import migrate_dataset, open_migrated_results

    if isinstance(results, str | os.PathLike):
        with open_migrated_results(Path(results).expanduser()) as dataset:
            return build_result_table(dataset, name)
    return build_result_table(migrate_dataset(results), name)


def _validate_settings(values: Mapping[str, Any]) -> Settings:
    """Return a scan's `Settings` from `values` by setting name, with defaults for the rest.

    Raises `InputError` for an unknown name or an invalid value.
    """
    from evobatch.config.schema import validate_settings
    from evobatch.studies.scan import Settings

    return validate_settings(Settings, values)
