"""The task that a worker runs for a gene: model fits and the trait test, for a range of traits."""

import pickle
from dataclasses import dataclass

import numpy as np

from evobatch.association.options import TraitTestOptions
from evobatch.association.trait_test import TraitTester
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.gene_data import GeneData, GeneInputConfig, prepare_gene
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.reading_frame import translate_codons
from evobatch.codon.site_numbering import map_sites_to_protein, map_sites_to_taxon
from evobatch.codon.suspect_data import describe_suspect
from evobatch.codon.traits.history_posterior import update_change_probabilities
from evobatch.codon.traits.substitution_mapping import SubstitutionMapper
from evobatch.errors import InputError
from evobatch.formats.molecular.newick import format_newick
from evobatch.numerics.blas_threads import limit_blas_threads
from evobatch.numerics.seeds import compute_stream_key
from evobatch.studies.common.gene_notes import GeneNote, convert_to_failure
from evobatch.studies.common.residue_summaries import summarise_residues_by_state
from evobatch.studies.genes.records import GeneRecord, ScreeningRecord, TraitRecord
from evobatch.study_interface import TaskFailure


@dataclass(frozen=True, kw_only=True)
class GeneJob:
    """The work of one task on a gene: its traits, and whether to fit models and run the trait test."""

    trait_indices: range
    options: AnalysisOptions
    should_fit: bool = True
    trait_test_options: TraitTestOptions | None = None
    is_deferred_fit: bool = (
        False  # True in a deferred fit, which needs the trait test's model but not the test
    )
    seed_components: tuple[int, str] = (0, "")  # the root seed and the gene's name
    confirms_every_test: bool = False  # True for a bootstrap, which may reject where χ² does not
    reference_taxon: str = ""
    reference_protein: str = ""


def analyse_gene(
    content: bytes | TaskFailure, pickled_input_config: bytes, job: GeneJob
) -> GeneRecord | TaskFailure:
    """Parse one alignment and analyse it as `job` specifies.

    Parameters
    ----------
    content
        The bytes of the alignment file (FASTA, PHYLIP, PAML or NEXUS, possibly gzipped), or the failure to
        read it, which is returned unchanged.
    pickled_input_config
        The pickled `GeneInputConfig` that all genes share: the tree, the traits and the parsing options.
    job
        The traits, fits and tests to run.

    Returns
    -------
    GeneRecord or TaskFailure
        A record with one entry per index in `job.trait_indices`, or the reason why the gene is invalid.
    """
    if isinstance(content, TaskFailure):
        return content
    input_config: GeneInputConfig = pickle.loads(pickled_input_config)
    try:
        with limit_blas_threads():
            return _build_gene_record(prepare_gene(content, input_config), input_config.trait_names, job)
    except InputError as error:
        return convert_to_failure(error)


def _build_gene_record(data: GeneData, trait_names: tuple[str, ...], job: GeneJob) -> GeneRecord:
    """Run `job` on the gene `data` and return its record; `trait_names` lists all the traits of the run.

    `data` holds the parsed alignment, tree and trait states. `job` selects the traits, by index into
    `trait_names` (empty if the run has none), and whether to fit models and run the trait test. The record's
    `trait_records` has a result or a `TaskFailure` for each of `job.trait_indices`, in order.
    """
    analyser, notes, reference_sites = GeneAnalyser(data.alignment, data.tree), list(data.notes), None
    if job.reference_protein:
        reference_sites = map_sites_to_protein(data, job.reference_protein)
    elif job.reference_taxon and (reference_sites := map_sites_to_taxon(data, job.reference_taxon)) is None:
        note = GeneNote(
            "The reference has no sequence, so sites are not numbered by it", f"{job.reference_taxon}."
        )
        notes.append(note.format_line())
    amino_acids = translate_codons(data.alignment.base_sets, data.alignment.genetic_code)
    tester = None
    if job.trait_test_options:
        mapper = SubstitutionMapper(analyser.get_fit_cache(job.options).m0_fit)
        tester = TraitTester(mapper.map_substitutions(), job.trait_test_options)
    trait_records: list[TraitRecord | TaskFailure] = []
    is_candidate_site = np.zeros(data.alignment.site_count, dtype=bool)
    for trait_index in job.trait_indices:
        try:
            trait = data.encode_trait(trait_index) if trait_names else None
            fitted_trait = (
                tester.fit_trait_model(trait) if tester and trait is not None and job.should_fit else None
            )
            trait_changes = fitted_trait.most_probable_changes if fitted_trait else None
            background_code = data.find_background_code(trait_index) if trait_names else None
            analysis = (
                analyser.analyse(trait, job.options, trait_changes, background_code)
                if job.should_fit
                else None
            )
            if analysis:
                analysis = confirm_tests(
                    analyser, analysis, job.options, 1.0 if job.confirms_every_test else None
                )
        except InputError as error:
            trait_records.append(convert_to_failure(error))
            continue
        states, test, background_state = (
            [taxon_states[trait_index] for taxon_states in data.tip_states if taxon_states],
            None,
            "",
        )
        substitutions = None
        if fitted_trait and analysis:
            patterns = analyser.get_fit_cache(job.options).patterns
            analysis = update_change_probabilities(analysis, fitted_trait, patterns, job.options)
        if tester and trait is not None and not job.is_deferred_fit:
            test = tester.run_test(
                trait,
                np.random.default_rng(compute_stream_key(*job.seed_components, trait_names[trait_index])),
            )
            background_state = states[trait.tolist().index(test.background_state)]
            substitutions = mapper.list_substitutions(np.flatnonzero(test.sites.is_discovered))
            is_candidate_site |= test.sites.is_discovered
        for classification in analysis.sites.values() if analysis else ():
            is_candidate_site |= classification.is_discovered
        trait_records.append(
            TraitRecord(
                analysis,
                test,
                substitutions,
                background_state,
                summarise_residues_by_state(amino_acids, states),
            )
        )
    return GeneRecord(
        trait_records=trait_records,
        screening=_build_screening_record(tester, data) if tester else None,
        notes=notes,
        taxon_states=dict(zip(data.tree.tip_names, data.tip_states, strict=True)),
        site_numbers=data.alignment.site_numbers,
        reference_sites=reference_sites,
        position_frequencies=analyser.position_frequencies,
        has_labelled_foreground=any(data.tree.branch_labels),
        amino_acids_by_site={
            int(site): amino_acids[:, site].tobytes().decode() for site in np.flatnonzero(is_candidate_site)
        },
    )


def _build_screening_record(tester: TraitTester, data: GeneData) -> ScreeningRecord:
    """Return the M0 tree, suspect sequences and masks that `tester` found in the gene `data`.

    M0 is the codon model with one dN/dS, and its tree is Newick text. A suspect sequence looks like a paralog
    or misaligned. The record's `branch_mask`, shape (branches,) with the tips first, is true above each
    sequence that the trait test excludes entirely.
    """
    tree = tester.tree
    return ScreeningRecord(
        format_newick(tree, include_labels=False),
        float(tree.branch_lengths.sum()),
        [describe_suspect(suspect, data.alignment) for suspect in tester.suspects],
        np.pad(tester.tip_mask, (0, tree.branch_count - tree.tip_count)),
        tester.masked_codon_count,
    )
