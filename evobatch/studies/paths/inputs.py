"""Build and validate the inputs of a landscape analysis from the settings and the table."""

import math
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.fgm.orders.sswm import RANK_BASED_RULES
from evobatch.landscapes.columns import ColumnRoles
from evobatch.landscapes.direct_paths import DiploidPathModel, HaploidPathModel
from evobatch.landscapes.genotypes import AlleleCodes, GenotypeTable, encode_bit_masks
from evobatch.landscapes.hypercube import MAX_LOCI
from evobatch.landscapes.landscape import FitnessMeasurements, HypercubeLandscape
from evobatch.landscapes.landscape_analysis import LandscapeProblem
from evobatch.landscapes.neighbour_graph import iter_locus_cliques
from evobatch.landscapes.notations import SUBSTITUTION_PATTERN
from evobatch.landscapes.table import LandscapeTable, LandscapeTableOptions, read_landscape_table
from evobatch.numerics.arrays import IntArray
from evobatch.studies.paths import Settings
from evobatch.studies.paths.genotype_axis import decode_corners, is_bit_mask_table


@dataclass(frozen=True)
class LandscapeInputs:
    """The parsed table, the analysis that it defines, and the warnings about it."""

    table: LandscapeTable
    genotypes: GenotypeTable  # the haploids or homozygotes
    problem: LandscapeProblem
    has_unknown_genotypes: bool
    warnings: list[str]


def load_landscape_inputs(settings: Settings) -> LandscapeInputs:
    """Read the table that `settings` names, and return it with its path model, target and warnings.

    Raises `InputError` if the table is invalid, or inconsistent with the settings.
    """
    options = LandscapeTableOptions(
        ColumnRoles(**settings.columns.model_dump()),
        settings.ancestor,
        settings.ancestor_fitness,
        settings.mutations,
        settings.population.ploidy,
        should_pool_duplicates=settings.duplicates == "replicates",
        is_blank_missing=settings.missing != "refuse",
        sheet=settings.sheet,
    )
    table = read_landscape_table(settings.table, options)
    measurements, all_genotypes = (
        FitnessMeasurements(table.values, table.standard_errors, settings.scale),
        table.genotypes,
    )
    homozygous_entries = np.flatnonzero(
        (all_genotypes.first_alleles == all_genotypes.second_alleles).all(axis=1)
    )
    genotypes = (
        all_genotypes
        if len(homozygous_entries) == len(table.row_numbers)
        else all_genotypes.select_rows(homozygous_entries)
    )
    with prefix_errors(settings.table):
        model = _build_path_model(settings, table)
        warnings = _check_missing_genotypes(settings, table, genotypes)
        has_unknown_genotypes = bool(warnings) and settings.missing == "unknown"
        if isinstance(model, DiploidPathModel) or model.fixation not in RANK_BASED_RULES:
            _check_fitness_sign(table, measurements)
        target = _resolve_target(settings, genotypes, measurements.compute_means()[homozygous_entries])
        direct_landscape, direct_entries = _extract_direct_landscape(
            all_genotypes, measurements, target, has_unknown_genotypes
        )
        if isinstance(model, DiploidPathModel):
            model.check_locus_count(int(np.count_nonzero(target)))
            if direct_landscape:
                _check_diploid_genotypes(settings, all_genotypes, target, direct_landscape)
    if (target_distance := np.count_nonzero(target)) > MAX_LOCI:
        warnings.append(
            f"The target is {target_distance} mutations away; orders are found for up to {MAX_LOCI}."
        )
    if all_genotypes.is_zero_padded:
        warnings.append("The genotypes had lost their leading zeros, which were put back.")
    if table.unused_columns:
        warnings.append(f"Columns not used: {format_truncated_list(table.unused_columns)}.")
    if table.unchanged_names:
        warnings.append(
            f"Rows that repeat the wild type were left out: {format_truncated_list(table.unchanged_names)}. "
            "Set duplicates=replicates to pool them with it."
        )
    if settings.resamples and not measurements.has_uncertainty:
        warnings.append("Nothing was resampled: the table has neither replicates nor standard errors.")
    problem = LandscapeProblem(
        model,
        measurements,
        homozygous_entries,
        genotypes.first_alleles,
        target,
        direct_landscape,
        direct_entries,
        is_simulated=settings.fixation == "simulated",
    )
    return LandscapeInputs(table, genotypes, problem, has_unknown_genotypes, warnings)


def _build_path_model(settings: Settings, table: LandscapeTable) -> HaploidPathModel | DiploidPathModel:
    """Return the haploid or diploid path model that `settings` and the notation of `table` imply."""
    genotypes, population = table.genotypes, settings.population
    if genotypes.notation == "dosage" and population.ploidy != 2:
        row_number = table.row_numbers[genotypes.second_alleles.any(axis=1)].min()
        raise InputError(
            f"row {row_number} has a 2 in its genotype. If the digits count a diploid's copies, set "
            "population.ploidy=2. If they number a haploid's alleles, set population.ploidy=1."
        )
    is_diploid = genotypes.is_paired or settings.dominance is not None
    if is_diploid and population.ploidy == 1:
        conflict = "pairs of alleles" if genotypes.is_paired else f"dominance={settings.dominance:g}"
        raise InputError(f"population.ploidy=1 is incompatible with {conflict}.")
    if not is_diploid and population.ploidy != 2:
        # Simulated populations take their fitness on the same scale as the rule `wright_fisher` does.
        fixation = "wright_fisher" if settings.fixation == "simulated" else settings.fixation
        return HaploidPathModel(fixation, population.size, settings.reversions, settings.best_orders)
    if settings.fixation != "equal" or settings.reversions:
        raise InputError(
            f"fixation={settings.fixation} reversions={str(settings.reversions).lower()}: "
            "these settings apply to haploids. Diploids use invasion probabilities."
        )
    methods = ("fa", "pa") if settings.inference.name == "both" else (settings.inference.name,)
    return DiploidPathModel(
        methods, population.size, 0.5 if settings.dominance is None else settings.dominance
    )


def _check_missing_genotypes(
    settings: Settings, table: LandscapeTable, genotypes: GenotypeTable
) -> list[str]:
    """Return the warnings about combinations of alleles that `genotypes` lacks; empty if it is complete.

    `genotypes` holds the haploids or homozygotes of the parsed `table`. Raises `InputError` instead if
    `settings.missing` is "refuse", or if it is "unknown" and the table appears to be misparsed.
    """
    measured_count, possible_count = len(genotypes.names), math.prod(genotypes.allele_counts)
    if measured_count == possible_count:
        return []
    count_text = (
        f"{possible_count - measured_count:,} of the {possible_count:,}"
        if possible_count < 10**12
        else f"all but {measured_count:,}"
    )
    if settings.missing == "lethal":
        return [f"{count_text.capitalize()} possible genotypes have no fitness, and were taken as lethal."]
    measured_keys = set(map(bytes, genotypes.first_alleles[:10_000]))
    combinations = product(*map(range, reversed(genotypes.allele_counts)))
    candidates = (np.array(codes[::-1], np.uint16) for codes in islice(combinations, 10_000))
    missing_examples = islice((codes for codes in candidates if bytes(codes) not in measured_keys), 3)
    names = ", ".join(
        genotypes.format_short_name(genotypes.format_genotype(codes, codes), codes)
        for codes in missing_examples
    )
    examples = f": {names}{' and others' * (possible_count - measured_count > 3)}" if names else ""
    if settings.missing == "refuse":
        raise InputError(
            f"has no row for {count_text} possible genotypes{examples}. "
            "Add the rows, or set missing=unknown, or missing=lethal to treat those genotypes as inviable."
        )
    _check_connected(settings, table, genotypes)
    return [
        f"{count_text.capitalize()} possible genotypes have no fitness, and were left unknown{examples}. "
        "If they are inviable, set missing=lethal."
    ]


def _check_connected(settings: Settings, table: LandscapeTable, genotypes: GenotypeTable) -> None:
    """Raise `InputError` if `genotypes` lacks the neighbours that a correctly parsed table would have.

    A misparsed table resembles an incomplete one, but its genotypes are not one mutation apart. `genotypes`
    holds the haploids or homozygotes of `table`. `settings` says whether the user named the genotype columns.
    """
    loci = genotypes.loci
    has_clique_by_locus = (len(sizes) > 0 for _, sizes in iter_locus_cliques(genotypes.first_alleles))
    if genotypes.notation == "columns" and not settings.columns.genotype:
        if linked_loci := [
            locus.name for locus, has_clique in zip(loci, has_clique_by_locus, strict=True) if not has_clique
        ]:
            raise InputError(
                f"no two rows differ in {format_truncated_list(linked_loci)} alone, so perhaps not all of "
                f"{format_truncated_list(table.columns.genotype, 30)} are loci. Name the loci with "
                "'columns.genotype=[NAME,NAME]'."
            )
    elif not any(has_clique_by_locus):
        raise InputError("no two of its genotypes are one mutation apart, so it has no paths.")
    if genotypes.notation == "names" and np.count_nonzero(genotypes.first_alleles, axis=1).max() == 1:
        names = [
            name
            for locus in loci
            for name in locus.states
            if name and not SUBSTITUTION_PATTERN.fullmatch(name)
        ]
        if names and len(loci) > 1:
            raise InputError(
                f"no genotype has two mutations, if {format_truncated_list(names, 4)} each name one. "
                "Join the mutations of "
                "a genotype with +, or name the genotype column with columns.genotype=NAME."
            )


def _resolve_target(settings: Settings, genotypes: GenotypeTable, means: np.ndarray) -> AlleleCodes:
    """Return the allele codes, shape (loci,), of `settings.target`, or of the default target.

    `means` holds the mean fitness of each row of `genotypes`. The default is the full mutant if bit masks
    index the table and its fitness is known, and otherwise the fittest genotype. Raises `InputError` if the
    named target is unmeasured or is the ancestor.
    """

    def is_measured(codes: AlleleCodes) -> bool:
        """Return whether a measured genotype has the allele `codes`, shape (loci,)."""
        return bool((genotypes.first_alleles == codes).all(axis=1).any())

    if not settings.target and is_bit_mask_table(genotypes):
        full_mutant = np.ones(len(genotypes.loci), np.uint16)
        if settings.missing == "lethal" or is_measured(full_mutant):
            return full_mutant
    if settings.target in ([], ["highest"]):
        # Ties in fitness go to the genotype nearest the ancestor.
        fittest_codes = genotypes.first_alleles[means == means.max()]
        return np.array(fittest_codes[np.count_nonzero(fittest_codes, axis=1).argmin()])
    target = genotypes.find_genotype(settings.target)
    if target is None or not is_measured(target):
        raise InputError(
            f"has no fitness for target={','.join(settings.target)}. Write the target as the table writes a "
            f"genotype, such as {genotypes.names[-1][:60]}, or set target=highest."
        )
    if not target.any():
        raise InputError(
            f"target={','.join(settings.target)}: the target is the ancestor. "
            "Choose another, or set target=highest."
        )
    return target


def _extract_direct_landscape(
    genotypes: GenotypeTable,
    measurements: FitnessMeasurements,
    target: AlleleCodes,
    has_unknown_genotypes: bool,
) -> tuple[HypercubeLandscape | None, IntArray]:
    """Return the landscape between the ancestor and `target`, and the indices of its entries in the table.

    `genotypes` and `measurements` hold all entries of the table, in the same order. `target` (loci,) holds
    allele codes, with 0 for ancestral. `has_unknown_genotypes` says whether missing genotypes are unknown
    instead of lethal. The indices have shape (entries,), in the landscape's order. Unless `target` has 1 to
    `MAX_LOCI` mutations, the landscape is None and the indices are empty.
    """
    loci = np.flatnonzero(target)
    if not 1 <= len(loci) <= MAX_LOCI:
        return None, loci[:0]
    alleles = (
        [genotypes.first_alleles]
        if genotypes.second_alleles is genotypes.first_alleles
        else [genotypes.first_alleles, genotypes.second_alleles]
    )
    is_in_hypercube = [((codes == 0) | (codes == target)).all(axis=1) for codes in alleles]
    entry_indices = np.flatnonzero(is_in_hypercube[0] & is_in_hypercube[-1])
    masks = np.array([encode_bit_masks(codes, loci)[entry_indices] for codes in alleles])
    standard_errors = (
        None if measurements.standard_errors is None else measurements.standard_errors[entry_indices]
    )
    first_masks, second_masks = masks.min(axis=0), masks.max(axis=0)
    return HypercubeLandscape(
        measurements.values[entry_indices],
        standard_errors,
        measurements.scale,
        len(loci),
        first_masks,
        second_masks,
        genotypes.is_paired,
        has_unknown_genotypes,
    ), entry_indices


def _check_diploid_genotypes(
    settings: Settings, genotypes: GenotypeTable, target: AlleleCodes, direct_landscape: HypercubeLandscape
) -> None:
    """Raise `InputError` if `direct_landscape` lacks a homozygote or heterozygote that FA or PA needs.

    FA (fixation assumed) and PA (polymorphism allowed) are the diploid methods of scoring mutation orders.
    The landscape lies between the ancestor and `target`, an allele code per locus. `settings` supplies
    `missing`, `dominance` and the methods, and `genotypes` the table's notation for the message.
    """

    def format_pairs(pairs: list[tuple[int, int]]) -> str:
        """Return a truncated list of the names of the diploid genotypes `pairs`, as text.

        Each pair holds the two alleles, as bit masks of the target's mutations.
        """
        return format_truncated_list(
            [genotypes.format_genotype(*decode_corners(target, np.array(pair))) for pair in pairs]
        )

    missing_alleles = np.flatnonzero(
        direct_landscape.index_by_allele(np.zeros(len(direct_landscape.first_alleles))) < 0
    ).tolist()
    if missing_alleles and settings.missing == "unknown":
        raise InputError(
            f"has no fitness for {format_pairs([(allele, allele) for allele in missing_alleles])}, "
            "and FA and PA need every "
            "homozygote between the ancestor and the target. Add the rows, or set missing=lethal."
        )
    if settings.dominance is not None:
        return
    missing_heterozygotes = direct_landscape.find_unmeasured_heterozygotes(
        neighbours_only=settings.inference.name == "fa"
    )
    if missing_heterozygotes and not genotypes.is_paired and genotypes.notation != "dosage":
        raise InputError("has no heterozygotes. Give their dominance, such as dominance=0.5, or add rows.")
    if missing_heterozygotes:
        is_sufficient_for_fa = not direct_landscape.find_unmeasured_heterozygotes(neighbours_only=True)
        raise InputError(
            f"has no row for the heterozygotes {format_pairs(missing_heterozygotes)}. "
            f"Add the rows, or give a dominance to fill them in"
            f"{', or set inference=fa' * is_sufficient_for_fa}."
        )


def _check_fitness_sign(table: LandscapeTable, measurements: FitnessMeasurements) -> None:
    """Raise `InputError` if a linear fitness gives no selection coefficient: < 0, or 0 for the ancestor.

    `measurements` holds the fitness of each entry of `table`, whose row number the message cites.
    """
    if measurements.scale != "linear":
        return
    means = measurements.compute_means()
    # The first entry is the ancestor, which must be viable.
    invalid_indices = np.flatnonzero((means < 0) | ((means == 0) & (np.arange(len(means)) == 0)))
    if len(invalid_indices):
        location = (
            f"row {row_number}"
            if (row_number := table.row_numbers[invalid_indices[0]])
            else "ancestor_fitness"
        )
        raise InputError(
            f"{location}: fitness {means[invalid_indices[0]]:g} gives no selection coefficient. If "
            "the values are logarithms, set scale=ln, log2 or log10."
        )
