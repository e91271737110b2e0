"""Finds and checks the inputs of a scan's first pass: alignments, trees and a stored map."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evobatch.codon.gene_data import GeneInputConfig
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.molecular.gene_tree_files import read_gene_tree_texts
from evobatch.formats.molecular.newick import format_newick, parse_newick
from evobatch.formats.molecular.sequence_files import decode_sequences, read_tree
from evobatch.formats.molecular.sequences import RawAlignment
from evobatch.formats.molecular.tip_names import NameTest, build_name_test
from evobatch.phylo.matching import has_numbered_tips, match_tips
from evobatch.phylo.tree import Tree
from evobatch.studies.common.gene_files import SequenceNameTest, strip_alignment_suffixes
from evobatch.studies.common.taxon_tables import read_name_mapping
from evobatch.studies.scan import MAPPING_SETTINGS, Settings
from evobatch.studies.scan.gene_reading import GeneReader
from evobatch.studies.scan.gene_sources import GeneSource
from evobatch.studies.scan.genome_map import MAP_VERSION, GeneEntry, GenomeMap

# The models of a trait hold matrices over all pairs of branches.
MAX_SPECIES = 3000
MAX_LISTED_PROBLEMS = 10


def uses_labelled_history(settings: Settings) -> bool:
    """Return whether the tree's branch labels, if it has any, mark where the trait changed.

    That is so if `settings.history` is "labels", or is None and no selected model needs a labelled
    foreground.
    """
    needs_foreground = AnalysisPlan(settings.build_analysis_options()).needs_foreground
    return settings.history == "labels" or (settings.history is None and not needs_foreground)


def prepare_species_tree(tree: Tree, settings: Settings) -> Tree:
    """Return `tree` rooted as `settings` say, with the labels that they use, in Newick order."""
    if tree.tip_count > MAX_SPECIES:
        raise InputError(f"the tree has {tree.tip_count:,} tips; the limit for a scan is {MAX_SPECIES:,}.")
    plan = AnalysisPlan(settings.build_analysis_options())
    config = GeneInputConfig(
        tree=tree,
        genetic_code=1,
        outgroup=settings.outgroup,
        foreground=settings.foreground,
        needs_trait=True,
        needs_foreground=plan.needs_foreground,
        allows_multiple_labels=plan.allows_multiple_labels,
        has_labelled_history=uses_labelled_history(settings),
    )
    return parse_newick(format_newick(config.prepare_tree(tree)))


def build_gene_name_test(genes: Sequence[GeneSource], settings: Settings) -> NameTest:
    """Return the test of whether a tip's text names a sequence of `genes`, as `settings` rename them."""
    return SequenceNameTest((gene.read_content for gene in genes), read_name_mapping(settings))


def read_species_tree(
    path: Path | None, genes: Sequence[GeneSource], settings: Settings, mapped_tips: Sequence[str] = ()
) -> tuple[Tree, list[str]]:
    """Return the prepared species tree in the file `path`, or in the only one of `genes`, and notes on it.

    Tips that are numbered take the names of the first gene's sequences. `settings` give the rooting.
    `mapped_tips` are the tip names of any stored map, which tell a name from a label as sequence names do.
    """
    first_alignment = None
    with suppress(InputError):
        first_alignment = (
            decode_sequences(genes[0].read_content(), include_tree=not path, allow_protein=True)
            if genes
            else None
        )
    names = first_alignment.names if first_alignment else ()
    if path:
        is_name = build_name_test(mapped_tips) if mapped_tips else build_gene_name_test(genes, settings)
        tree, notes = read_tree(path, is_name)
    elif first_alignment and first_alignment.tree and len(genes) == 1:
        tree, notes = first_alignment.tree, ()
    else:
        raise InputError(
            "A scan needs the tree of all its species, on which the trait evolved: give tree=FILE."
        )
    with prefix_errors(path or genes[0].name):
        if has_numbered_tips(tree) and names:
            tree = match_tips(tree, names, read_name_mapping(settings)).tree
        return prepare_species_tree(tree, settings), [f"{path and path.name}: {note}" for note in notes]


class GeneInputs:
    """The alignments of a scan, checked against the species `tree` and any gene trees before mapping.

    Construction raises `InputError` for a problem of the whole scan. A problem of one of the `genes` becomes
    its status during the run. `settings` say how they are read.

    Attributes
    ----------
    reader
        Reads a gene on a worker.
    gene_trees
        By gene name, the file and the text of its tree; empty without `gene_trees`.
    entries, is_protein, species
        As in `GenomeMap`.
    """

    def __init__(self, genes: Sequence[GeneSource], tree: Tree, settings: Settings) -> None:
        self.genes, self._settings = genes, settings
        genetic_code = get_genetic_code(settings.genetic_code).number
        self.reader = GeneReader(tree, read_name_mapping(settings), genetic_code, settings.complete_columns)
        self.gene_trees: Mapping[str, tuple[Path, str]] = {}
        if settings.gene_trees:
            self.gene_trees = read_gene_tree_texts(
                settings.gene_trees, [gene.name for gene in genes], strip_alignment_suffixes
            )
        self.is_protein, self.species = self._check_genes()
        shared_inputs = [
            MAP_VERSION,
            format_newick(tree, include_labels=False),
            genetic_code,
            settings.complete_columns,
            settings.mask_suspects,
            settings.name_pattern,
            dict(self.reader.name_mapping.table),
            bool(settings.gene_trees),
        ]
        shared_digest = hashlib.sha256(json.dumps(shared_inputs).encode()).hexdigest()
        self.entries = [
            GeneEntry(
                gene.name,
                hashlib.sha256(
                    f"{shared_digest}{gene.digest}{self.gene_trees.get(gene.name, ('', ''))[1]}".encode()
                ).hexdigest()[:32],
                gene.size_bytes,
            )
            for gene in genes
        ]

    def get_tree_text(self, gene: GeneSource) -> str:
        """Return the Newick text of `gene`'s tree, or "" if the scan has no gene trees.

        Raises `InputError` if it has some, but none for `gene`.
        """
        if self.gene_trees and gene.name not in self.gene_trees:
            raise InputError(f"has no tree in gene_trees={self._settings.gene_trees}.")
        return self.gene_trees[gene.name][1] if self.gene_trees else ""

    def find_problems(self) -> list[str]:
        """Read every gene in full, and return a message for each problem."""
        problems: list[str] = []
        for gene in self.genes:
            try:
                with prefix_errors(getattr(gene, "path", gene.name)):
                    self.reader.read_gene(_decode_gene(gene), self.get_tree_text(gene))
            except InputError as error:
                problems += error.problems
        return problems

    def _check_genes(self) -> tuple[bool, list[str]]:
        """Return whether the genes are proteins, and the names of the species with a sequence, in tip order.

        Raises `InputError` if proteins and codons are mixed, a gene tree does not match, or no gene can be
        read.
        """
        names_by_kind: dict[bool, list[str]] = {}
        tips, tree_problems, has_valid_gene = set[int](), list[str](), False
        for gene in self.genes:
            with suppress(InputError):
                alignment, tree_text = _decode_gene(gene), self.get_tree_text(gene)
                names_by_kind.setdefault(alignment.is_protein, []).append(gene.name)
                if tree_text:
                    try:
                        tips.update(self.reader.match_gene_tree(alignment.names, tree_text)[1].tolist())
                    except InputError as error:
                        tree_problems.append(f"{gene.name} ({self.gene_trees[gene.name][0].name}): {error}")
                else:
                    tips.update(self.reader.match_species(alignment.names).tolist())
                has_valid_gene = has_valid_gene or bool(self.reader.read_gene(alignment, tree_text))
        if len(names_by_kind) > 1:
            proteins, codons = (format_truncated_list(names_by_kind[kind], 3) for kind in (True, False))
            raise InputError(
                f"The alignments mix proteins ({proteins}) and codons ({codons}). Translate the codons, or "
                "scan the two kinds separately."
            )
        if problems := tree_problems or ([] if has_valid_gene else self.find_problems()):
            heading = [f"None of the {len(self.genes):,} genes can be analysed."] * (
                len(self.genes) > 1 and not has_valid_gene
            )
            omitted_count = len(problems) - MAX_LISTED_PROBLEMS
            raise InputError(
                *heading,
                *problems[:MAX_LISTED_PROBLEMS],
                *[f"And {omitted_count:,} more problems."] * (omitted_count > 0),
            )
        return True in names_by_kind, [self.reader.tree.tip_names[tip] for tip in sorted(tips)]


def adopt_stored_map(genome_map: GenomeMap, tree: Tree | None, settings: Settings) -> GenomeMap:
    """Return `genome_map`, the mapped genes of an earlier scan, with the species tree for this scan.

    That is `tree`, or if it is None the map's own tree as `settings` root and label it. Raises `InputError`
    if it differs from the map's in more than labels, or if a non-default mapping setting differs from the
    map's.
    """
    for name, value in settings.model_dump(mode="json", include=set(MAPPING_SETTINGS)).items():
        if value not in (genome_map.mapping_settings[name], Settings.model_fields[name].default):
            raise InputError(
                f"{name}={value} changes the substitution map, which was made with "
                f"{name}={genome_map.mapping_settings[name]}. Remove it, or give `alignment` and "
                "`tree` to map again."
            )
    tree = tree or prepare_species_tree(genome_map.tree, settings)
    if format_newick(tree, include_labels=False) != format_newick(genome_map.tree, include_labels=False):
        raise InputError(
            "The tree, as `outgroup` roots it, is not the one on which the substitution map "
            "was made. Only its "
            "labels may differ; for another tree, give `alignment` and leave out `substitution_map`."
        )
    return replace(genome_map, tree=tree)


def _decode_gene(gene: GeneSource) -> RawAlignment:
    """Return the proteins or codons of `gene` as text, or raise `InputError`."""
    return decode_sequences(gene.read_content(), allow_protein=True)
