"""Reads and validates the inputs on the driver, and reports the problems of all files together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from evobatch.codon.gene_data import GeneData, GeneInputConfig, convert_to_codons, prepare_gene
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.errors import InputError, prefix_errors
from evobatch.formats.molecular.codeml_files import split_tree_texts
from evobatch.formats.molecular.sequence_files import MAX_SEQUENCE_MEGABYTES, decode_sequences, parse_tree
from evobatch.formats.tables import read_table
from evobatch.formats.text import compute_file_digest, read_text
from evobatch.formats.trait_tables import read_traits
from evobatch.phylo.labels import describe_labelled_branches, encode_branch_labels, list_label_names
from evobatch.phylo.matching import NameMapping, has_numbered_tips
from evobatch.phylo.rooting import apply_rooting
from evobatch.phylo.trait.history import infer_changes_from_labels
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.phylo.tree import Tree
from evobatch.studies.common.alignment_series import split_gene_files
from evobatch.studies.common.gene_files import (
    EXAMPLE_DIRECTORY,
    GeneFile,
    SequenceNameTest,
    find_gene_files,
)
from evobatch.studies.common.taxon_tables import UNLISTED_STATE, build_listed_trait, read_name_mapping
from evobatch.studies.genes import Settings
from evobatch.studies.genes.reading.foreground import (
    label_taxa,
    read_foreground_taxa,
    resolve_tested_branches,
)
from evobatch.studies.genes.reading.published_files import fetch_published_file
from evobatch.studies.genes.reading.reference import read_reference_protein

MISSING_INPUTS_MESSAGE = """This experiment needs your files:
  alignment=gene.fasta    aligned coding DNA, or a folder of alignments
  tree=species.nwk        a rooted tree, or add outgroup=TAXON
  phenotypes=traits.csv   a column of taxa and a column of their states, if a trait is to be tested
To try it first on a small simulated gene, run experiment=pgbsm_example. Its files are in {directory}"""


class GeneStudyInputs:
    """The validated input files of `settings`. Construction raises `InputError` with all the problems found.

    At least one gene must be valid, because a problem that all genes share lies in the shared inputs. Any
    other invalid gene gets a failure status during the run.

    Attributes
    ----------
    analysis_options, plan
        The options of the codon analysis, and the models and tests that follow from them.
    alignment_path, gene_files
        The file, directory or glob of the alignments, and the genes that it names.
    input_config
        The tree, traits and parsing options with which a worker prepares each gene.
    first_valid_gene
        The parsed data of the first gene that can be analysed.
    reference_protein
        The sequence in the file `reference`, or "".
    shared_digests
        The SHA-256 digest, by path, of each file that all genes share.
    notes
        Remarks on how the shared files were interpreted.
    table_descriptions
        A sentence on which columns of the trait table were used, if one was read.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Workers list the best sites of every class, since which tests reject is known only after all tasks.
        self.analysis_options = replace(settings.build_analysis_options(), significance=1.0)
        self.plan = AnalysisPlan(self.analysis_options)
        self._problems: list[str] = []
        self.notes = settings.list_control_notes()
        self.table_descriptions: list[str] = []
        self.gene_files: list[GeneFile] = []
        self._has_foreground_taxa = False
        self.alignment_path, tree_path, table_path = _resolve_input_paths(settings)
        self.input_config = GeneInputConfig(
            tree=None,
            outgroup=settings.outgroup,
            genetic_code=get_genetic_code(settings.genetic_code).number,
            complete_columns=settings.complete_columns,
            codeml_reading=settings.codeml_reading,
            needs_trait=self.plan.needs_trait,
            name_mapping=NameMapping(settings.name_pattern),
        )
        shared_paths = [path for path in (tree_path, table_path, settings.name_table) if path]
        shared_paths += [path for path in (settings.reference, settings.foreground) if isinstance(path, Path)]
        with self._collect_problems():
            self.gene_files = split_gene_files(
                find_gene_files(self.alignment_path, set(shared_paths)),
                settings.alignment_count,
                tree_path if settings.separate_trees else None,
            )
        with self._collect_problems():
            self.input_config = replace(self.input_config, name_mapping=read_name_mapping(settings))
        with self._collect_problems():
            self._read_tree(None if settings.separate_trees else tree_path)
        with self._collect_problems():
            self._resolve_foreground()
        can_match_names = not self._problems
        with self._collect_problems():
            self._read_traits(table_path)
        with self._collect_problems():
            self._prepare_shared_tree(tree_path)
        with self._collect_problems():
            self.first_valid_gene = self._find_first_valid_gene(can_match_names)
        if self._problems:
            raise InputError(*self._problems)
        self._check_history()
        self._check_trait_foreground()
        self.reference_protein = read_reference_protein(
            settings.reference, self.gene_files, self.first_valid_gene, self._list_known_taxa()
        )
        if table_path and not self.input_config.trait_names:
            shared_paths.remove(table_path)
            if settings.phenotypes:
                self.notes.append(
                    f"{table_path.name} was not used, as none of the chosen models needs a trait."
                )
        self.shared_digests = {str(path): compute_file_digest(path) for path in shared_paths}

    @property
    def has_trait_dependent_test(self) -> bool:
        """Whether there is a trait, and a test among the chosen models that depends on it."""
        is_tree_labelled = any(self.first_valid_gene.tree.branch_labels)
        return bool(
            self.input_config.trait_names and self.plan.list_trait_tests(is_tree_labelled=is_tree_labelled)
        )

    def load_gene(self, gene: GeneFile, *, require_all_traits: bool = False) -> GeneData:
        """Read `gene`, and return its alignment, tree and trait states.

        Raises `InputError` unless it can be analysed for some trait or, with `require_all_traits`, for all.
        """
        with prefix_errors(gene.source):
            data = prepare_gene(gene.read_content(), self.input_config)
            self.plan.check_tree(
                data.tree, encode_branch_labels(data.tree) if any(data.tree.branch_labels) else None
            )
            problems: list[str] = []
            for trait_index, trait_name in enumerate(self.input_config.trait_names):
                try:
                    tip_states = data.encode_trait(trait_index)
                    if self.input_config.has_labelled_history and any(data.tree.branch_labels):
                        infer_changes_from_labels(
                            DiscreteTraitModel(data.tree, tip_states), encode_branch_labels(data.tree)
                        )
                except InputError as error:
                    problems.append(f"for {trait_name}, {error}")
            if problems and (require_all_traits or len(problems) == len(self.input_config.trait_names)):
                raise InputError(*problems)
            return data

    def describe_foreground(self) -> list[str]:
        """Return a list of at most one sentence on which branches the models test as the foreground."""
        if not self.input_config.needs_foreground:
            names = [
                model.name
                for model in self.plan.models
                if model.branch_partition == "tested" and model.is_listed
            ]
            return [f"All branches are tested by {', '.join(names)}; `foreground` selects some."] * bool(
                names
            )
        if (options := self.analysis_options).reference_labels:
            return [
                f"The foreground has the labels {', '.join(options.test_labels)}, and relax compares it with "
                f"{', '.join(options.reference_labels)}."
            ]
        is_single_gene = len(self.gene_files) == 1
        tree = (
            self.input_config.tree
            if self.input_config.tree and self.input_config.is_tree_prepared and not is_single_gene
            else self.first_valid_gene.tree
        )
        if not list_label_names(tree) and self.plan.has_cladewise_foreground:
            background = (
                "state of the unlisted taxa" if self.input_config.unlisted_state else "commonest state"
            )
            return [f"The tree has no labels, so the foreground is every branch outside the {background}."]
        if not list_label_names(tree):
            return ["The tree has no branch labels, so the foreground is the trait's most probable changes."]
        scope = "" if is_single_gene or self.input_config.tree else " in the first gene"
        source = "leads to the listed taxa" if self._has_foreground_taxa else "is labelled in the tree"
        return [f"The foreground{scope} {source}: {describe_labelled_branches(tree)}."]

    @contextmanager
    def _collect_problems(self) -> Iterator[None]:
        """Suppress an `InputError` in the `with` block, and add its problems to `_problems`."""
        try:
            yield
        except InputError as error:
            self._problems += error.problems

    def _resolve_foreground(self) -> None:
        """Apply `foreground` and `background` to `analysis_options`, `plan` and `input_config`."""
        settings, config = self._settings, self.input_config
        tree = config.tree or self._read_first_embedded_tree()
        options = self.analysis_options = resolve_tested_branches(settings, self.analysis_options, tree)
        self.plan = plan = AnalysisPlan(options)
        labels = settings.foreground if isinstance(settings.foreground, tuple) else ()
        if settings.foreground and not plan.needs_foreground:
            self.notes.append("`foreground` was not used, as none of the chosen models has one.")
        elif tree and (taxa := read_foreground_taxa(settings, tree)):
            if not config.tree and len(self.gene_files) > 1:
                raise InputError("A `foreground` of taxa needs one tree for all genes: give tree=FILE.")
            # The root decides which branches lead only to the taxa.
            tree = replace(tree, branch_labels=("",) * tree.branch_count)
            tree = label_taxa(apply_rooting(tree, config.outgroup, needs_root=False), taxa)
            config, labels, self._has_foreground_taxa = replace(config, tree=tree, outgroup=()), (), True
        self.input_config = replace(
            config,
            foreground=() if options.reference_labels else labels,
            needs_foreground=plan.needs_foreground,
            allows_multiple_labels=plan.allows_multiple_labels,
            has_labelled_history=plan.needs_trait
            and settings.history != "trait"
            and (settings.history == "labels" or not plan.needs_foreground),
        )

    def _read_first_embedded_tree(self) -> Tree | None:
        """Return the tree inside the first alignment that can be read, or None if that has none."""
        for gene in self.gene_files:
            with suppress(InputError):
                return decode_sequences(gene.read_content(), include_tree=True).tree
        return None

    def _check_trait_foreground(self) -> None:
        """Raise `InputError` if the foreground comes from a trait, and the models would differ in it."""
        if self.input_config.trait_names and not any(self.first_valid_gene.tree.branch_labels):
            self.plan.check_trait_foreground()

    def _check_history(self) -> None:
        """Raise `InputError` if `history` cannot apply, and add a note if branch labels determine it."""
        history, is_labelled = self._settings.history, any(self.first_valid_gene.tree.branch_labels)
        if history and not self.input_config.needs_trait:
            raise InputError(f"history={history} is a setting of the PG-BSM, which is not among the models.")
        if history == "labels" and not is_labelled:
            raise InputError("history=labels needs a tree with #1 on each branch where the trait changed.")
        if self.input_config.has_labelled_history and is_labelled:
            config = self.input_config
            tree = config.tree if config.tree and config.is_tree_prepared else self.first_valid_gene.tree
            self.notes.append(
                "The PG-BSM takes the tree's labels as the trait's history; history=trait infers it instead. "
                f"They are on {describe_labelled_branches(tree)}."
            )

    def _read_tree(self, path: Path | None) -> None:
        """Read the tree that `tree_number` selects from `path`, if any, into `input_config.tree`.

        `path` is a Newick or NEXUS file, or None if the setting `tree` is unset. `tree_number` counts from 1,
        and defaults to the first tree. The parser's notes are added to `notes`.
        """
        if path:
            with prefix_errors(path):
                text = read_text(path, max_megabytes=MAX_SEQUENCE_MEGABYTES)
                if tree_number := self._settings.tree_number:
                    if tree_number > len(texts := split_tree_texts(text)):
                        raise InputError(f"lists {len(texts)}, so it has no tree_number={tree_number}.")
                    text = texts[tree_number - 1]
                readers = (gene.read_content for gene in self.gene_files)
                tree, notes = parse_tree(text, SequenceNameTest(readers, self.input_config.name_mapping))
            self.notes += [f"{path.name}: {note}" for note in notes]
            self.input_config = replace(self.input_config, tree=tree)
        elif self._settings.tree_number:
            raise InputError(
                f"tree_number={self._settings.tree_number} needs a file of trees: give tree=FILE."
            )

    def _iter_sequence_names(self) -> Iterator[tuple[str, ...]]:
        """Yield the sequence names of each alignment that can be read."""
        for gene in self.gene_files:
            with suppress(InputError):
                yield decode_sequences(gene.read_content()).names

    def _prepare_shared_tree(self, path: Path | None) -> None:
        """Root `input_config.tree` once for all genes, unless it is absent or its tips are numbered.

        `path` is the tree's file, which error messages cite.
        """
        config = self.input_config
        # Numbered tips take their names from each alignment, so such a tree is rooted per gene.
        if config.tree and not has_numbered_tips(config.tree):
            # Set first, so that if rooting fails, the checks of the genes do not report that failure again.
            self.input_config = replace(config, is_tree_prepared=True)
            with prefix_errors(path):
                self.input_config = replace(self.input_config, tree=config.prepare_tree(config.tree))

    def _read_traits(self, path: Path | None) -> None:
        """Read the traits into `input_config`, if a model needs them.

        They come from the trait table at `path` or, if that is None, from the setting `trait_taxa`.
        """
        settings, config = self._settings, self.input_config
        is_tree_labelled = config.tree is not None and bool(list_label_names(config.tree))
        if not config.needs_trait and (is_tree_labelled or not config.needs_foreground):
            return
        if path and settings.trait_taxa:
            self.notes.append(f"The trait comes from {path.name}; `trait_taxa` was not used.")
        if not path and not settings.trait_taxa:
            if config.needs_trait:
                raise InputError(
                    "The PG-BSM needs a trait: give phenotypes=FILE, a table of taxa and their states. "
                    "Without one, choose other models, such as 'models=[m0,m3]'."
                )
            return
        if not (taxa := self._list_known_taxa()):
            # The tree and the alignments are unreadable, so only the table's format can be checked.
            if path:
                read_table(path, sheet=settings.sheet)
            return
        if path:
            table = read_traits(
                path, taxa, settings.traits, taxon_columns=settings.taxon_columns, sheet=settings.sheet
            )
            self.table_descriptions.append(table.description)
            self.notes += [f"{path.name}: {note}" for note in table.notes]
            self.input_config = replace(
                config, trait_names=table.trait_names, states_by_taxon=table.states_by_taxon
            )
            return
        table = build_listed_trait(settings.trait_taxa, taxa)
        self.input_config = replace(
            config,
            trait_names=table.trait_names,
            states_by_taxon=table.states_by_taxon,
            unlisted_state=UNLISTED_STATE,
        )

    def _list_known_taxa(self) -> list[str]:
        """Return the tree's tip names and the sequence names of the first alignment that can be read."""
        tree = self.input_config.tree
        taxa = list(tree.tip_names) if tree and not has_numbered_tips(tree) else []
        names = next(self._iter_sequence_names(), ())
        return list(dict.fromkeys([*taxa, *map(self.input_config.name_mapping, names), *names]))

    def _find_first_valid_gene(self, can_match_names: bool) -> GeneData:
        """Return the first valid gene's data, or raise `InputError` with the problems of every gene.

        `can_match_names` says whether the tree and the name table were read. If not, the alignments are
        checked without them. The error is always raised then, or if a shared file has a problem.
        """
        problems_by_gene: list[Sequence[str]] = []
        # If a shared file has a problem, the run cannot start, so all genes are checked for one full report.
        for gene in self.gene_files:
            try:
                if can_match_names:
                    data = self.load_gene(gene)
                    if not self._problems:
                        return data
                else:
                    with prefix_errors(gene.source):
                        convert_to_codons(decode_sequences(gene.read_content()), self.input_config)
            except InputError as error:
                problems_by_gene.append(error.problems)
        heading = [f"None of the {len(problems_by_gene):,} genes can be analysed."] * (
            len(problems_by_gene) == len(self.gene_files) > 1
        )
        raise InputError(*heading, *(problem for problems in problems_by_gene for problem in problems))


def _resolve_input_paths(settings: Settings) -> tuple[Path, Path | None, Path | None]:
    """Return the alignment, tree and trait table paths of `settings`, downloading any published file.

    The last two are None if not given. Raises `InputError` if there is no alignment.
    """
    alignment, tree, table = settings.alignment, settings.tree, settings.phenotypes
    if settings.example:
        alignment, tree = (
            alignment or EXAMPLE_DIRECTORY / "gene.fasta",
            tree or EXAMPLE_DIRECTORY / "species.nwk",
        )
        table = table or (None if settings.trait_taxa else EXAMPLE_DIRECTORY / "traits.csv")
    if not alignment and settings.download.alignment:
        alignment = fetch_published_file(settings.download.alignment)
    if not tree and settings.download.tree:
        tree = fetch_published_file(settings.download.tree)
    if not alignment:
        raise InputError(MISSING_INPUTS_MESSAGE.format(directory=EXAMPLE_DIRECTORY))
    return alignment, tree, table
