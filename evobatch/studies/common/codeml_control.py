"""Translates a codeml control file to settings. An option that affects the result is applied or rejected."""

import math
import os
import re
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from evobatch.codon.models.analysis_plan import CODEML_FREQUENCY_MODELS
from evobatch.codon.neutral_model import FMUTSEL_FREQUENCY_MODELS
from evobatch.codon.pairwise.options import PAIRWISE_FREQUENCY_MODELS
from evobatch.errors import InputError, format_suggestion, prefix_errors
from evobatch.formats.molecular.codeml_files import has_partitions, parse_control_file, split_tree_texts
from evobatch.formats.molecular.sequence_files import MAX_SEQUENCE_MEGABYTES, parse_tree, read_sequences
from evobatch.formats.text import read_text
from evobatch.phylo.labels import list_label_names
from evobatch.phylo.tree import Tree

# The defaults of codeml. Those of seqtype and model apply to proteins, so a control file must set both.
CODEML_DEFAULTS = {
    **dict.fromkeys(("seqfile", "treefile"), ""),
    **{"seqtype": "2", "model": "3", "NSsites": "0", "ncatG": "4", "kappa": "1", "omega": "2.1"},
    **dict.fromkeys(("CodonFreq", "icode", "fix_kappa", "fix_omega", "fix_blength"), "0"),
    **dict.fromkeys(("cleandata", "getSE", "RateAncestor", "runmode", "estFreq", "ndata"), "0"),
}
# These options control printing or the optimiser, or act only together with gamma rates or the option G.
IGNORED_OPTIONS = (
    *("outfile", "noisy", "verbose", "method", "Small_Diff", "aaRatefile"),
    *("Malpha", "fix_rho", "rho", "Mgene"),
)
# By option: the only supported value, and the feature that any other value requests.
UNSUPPORTED_OPTIONS = {
    "clock": (0, "a molecular clock"),
    "TipDate": (0, "dated tips"),
    "aaDist": (0, "distances between amino acids"),
    "hkyREV": (0, "a general reversible mutation model"),
    "NShmm": (0, "a hidden Markov chain along the sites"),
    "fix_alpha": (1, "gamma-distributed rates"),
    "alpha": (0, "gamma-distributed rates"),
    "bootstrap": (0, "resampled alignments"),
}
# codeml ignores these in a pairwise comparison, which has no tree.
TREE_OPTIONS = ("clock", "TipDate")
PAIRWISE_RUNMODE = -2
CODEML_OPTIONS = (*CODEML_DEFAULTS, *IGNORED_OPTIONS, *UNSUPPORTED_OPTIONS)
NCBI_CODE_BY_ICODE = (1, 2, 3, 4, 5, 6, 9, 10, 12, 13, 15)  # by icode
# By (model, NSsites): the evobatch model, and the parameter that fix_omega fixes.
# With None, fix_omega is rejected; with "", it has no effect.
CODEML_MODELS = {
    (0, 0): ("m0", "omega"),
    (0, 1): ("m1a", ""),
    (0, 2): ("m2a", "omega2"),
    (0, 3): ("m3", None),
    (0, 7): ("m7", ""),
    (0, 8): ("m8", "omega_s"),
    (0, 22): ("m2a_rel", "omega2"),
    (1, 0): ("free_ratio", "omega_branch_"),
    (2, 0): ("branch", "omega_label_"),
    (2, 2): ("branch_site_a", "omega2"),
    (2, 3): ("branch_site_b", "omega2"),
    (3, 2): ("clade_c", "omega2_label_"),
    (3, 3): ("clade_d", "omega2_label_"),
}
NULL_MODEL_AT_OMEGA_ONE = {"m8": "m8a", "branch_site_a": "branch_site_a_null"}
BRANCH_LENGTH_MODES = {-1: "estimated", 0: "estimated", 1: "estimated", 2: "fixed", 3: "proportional"}
# With several NSsites in one run, codeml disregards ncatG.
BATCH_CLASS_COUNTS = {"site_classes": 3, "beta_classes": 10}


class CodemlControlFile:
    """A parsed codeml control file, with the settings that override it.

    `overrides` holds the raw settings, among them the file's path as `control`. Its other keys are evobatch
    settings or codeml options, and take precedence over the file. An unknown option raises `InputError`.
    """

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        if overrides["control"] == "???":  # Hydra's marker for a missing mandatory value
            raise InputError("This experiment needs a codeml control file: control=codeml.ctl.")
        self._path = Path(str(overrides["control"])).expanduser().absolute()
        self._overrides = {key: value for key, value in overrides.items() if key not in CODEML_OPTIONS}
        with prefix_errors(self._path):
            file_options, unspaced_names = parse_control_file(read_text(self._path, max_megabytes=1))
            # codeml reads only the first eight letters of a name.
            option_by_prefix = {name[:8]: name for name in CODEML_OPTIONS}
            if unknown := [name for name in file_options if name[:8] not in option_by_prefix]:
                raise InputError(
                    *(
                        f"{name} is not an option of codeml.{format_suggestion(name, CODEML_OPTIONS)}"
                        for name in unknown
                    )
                )
        self._options = CODEML_DEFAULTS | {
            option_by_prefix[name[:8]]: value for name, value in file_options.items()
        }
        self._unspaced_options = [option_by_prefix[name[:8]] for name in unspaced_names]
        for name in overrides.keys() & set(CODEML_OPTIONS):
            value = (
                " ".join(map(str, overrides[name]))
                if isinstance(overrides[name], list)
                else str(overrides[name])
            )
            self._options[name] = str(Path(value).absolute()) if name in ("seqfile", "treefile") else value

    @property
    def is_pairwise(self) -> bool:
        """Whether the file requests pairwise comparisons, and so needs no tree."""
        with prefix_errors(self._path):
            return self._parse_number("runmode") == PAIRWISE_RUNMODE

    def list_notes(self) -> list[str]:
        """Return a note for the user if codeml would misread options that lack spaces, and otherwise none."""
        names = [
            name
            for name in self._unspaced_options
            if name not in ("seqfile", "treefile", "NSsites", *IGNORED_OPTIONS) and self._options[name] != "1"
        ]
        return [
            f"{self._path.name}: {', '.join(names)} had no spaces around the equals sign, and was read as "
            "written. codeml reads such a value as 1 or rejects it, so its results can differ."
        ] * bool(names)

    def read_tree_texts(self) -> list[str]:
        """Return the text of each tree that codeml would fit, or [] unless all alignments share the trees."""
        if self._has_separate_trees() or (path := self._resolve_path("tree", "treefile")) is None:
            return []
        with prefix_errors(path):
            return split_tree_texts(read_text(path, max_megabytes=MAX_SEQUENCE_MEGABYTES))

    def to_settings(self) -> dict[str, Any]:
        """Return the raw settings of `study: genes`, by name, with the overrides applied.

        The keys are those of `_translate_common_options`, `alignment`, `tree`, `tree_number`,
        `separate_trees`, `models`, `fixed`, `branch_lengths`, `complete_columns`, `ancestors`, any class
        counts, and those of the overrides. Raises `InputError` for an option that evobatch does not support.
        """
        with prefix_errors(self._path):
            if runmode := self._parse_number("runmode"):
                raise InputError(
                    f"runmode = {runmode:g} is not a fit on the given tree. evobatch has runmode = 0, and "
                    "runmode = -2 for pairwise comparisons in a run of their own."
                )
            file_settings = {
                **self._translate_common_options(),
                "branch_lengths": self._parse_choice("fix_blength", BRANCH_LENGTH_MODES),
                "complete_columns": bool(self._parse_number("cleandata")),
                "ancestors": self._parse_number("RateAncestor") > 0,
                **self._translate_model_options(),
            }
        return self._apply_overrides(
            file_settings
            | {
                "alignment": self._resolve_alignment_path(),
                "tree": self._resolve_path("tree", "treefile"),
                "separate_trees": self._has_separate_trees(),
                # Text after the number of trees that a header declares is a remark, even if it has trees.
                "tree_number": 1 if len(self.read_tree_texts()) == 1 else None,
            }
        )

    def to_pairwise_settings(self) -> dict[str, Any]:
        """Return the raw settings of `study: pairwise`, by name, with the overrides applied.

        The keys are those of `_translate_common_options`, `alignment`, `fixed`, `complete_columns`, and those
        of the overrides. Raises `InputError` for an option that does not apply to pairs.
        """
        with prefix_errors(self._path):
            if self._parse_number("runmode") != PAIRWISE_RUNMODE:
                raise InputError(f"has runmode = {self._options['runmode']}, but pairs need runmode = -2.")
            file_settings = self._translate_common_options(ignored_options=TREE_OPTIONS)
            if any(self._parse_site_models()):
                raise InputError(
                    f"NSsites = {self._options['NSsites']} needs a tree; pairs need NSsites = 0."
                )
            if file_settings["codon_frequencies"] not in PAIRWISE_FREQUENCY_MODELS:
                raise InputError(
                    f"CodonFreq = {self._options['CodonFreq']} asks for FMutSel, which evobatch fits only "
                    "on a tree. For pairs, set CodonFreq=2 (F3x4) or CodonFreq=3 (observed frequencies)."
                )
            fixed = {
                name: self._parse_number(name)
                for name in ("kappa", "omega")
                if self._parse_number(f"fix_{name}")
            }
        # codeml drops incomplete columns from pairwise comparisons, even with cleandata = 0.
        return self._apply_overrides(
            file_settings
            | {"alignment": self._resolve_alignment_path(), "fixed": fixed, "complete_columns": True}
        )

    def _translate_common_options(self, ignored_options: Collection[str] = ()) -> dict[str, Any]:
        """Return the settings that apply with and without a tree, by name.

        They are `genetic_code`, `codon_frequencies`, `standard_errors`, `alignment_count` and
        `codeml_reading`. Raises `InputError` for an unsupported option that is not in `ignored_options`.
        """
        self._reject_unsupported_options(ignored_options)
        frequency_model = self._parse_choice("CodonFreq", dict(enumerate(CODEML_FREQUENCY_MODELS)))
        # Equal frequencies have no parameter to estimate.
        if self._parse_number("estFreq") and frequency_model != "equal":
            if frequency_model not in FMUTSEL_FREQUENCY_MODELS:
                raise InputError(
                    f"estFreq = {self._options['estFreq']} asks for frequencies estimated by maximum "
                    "likelihood, which evobatch has only for CodonFreq = 6 and 7. Set estFreq=0."
                )
            frequency_model += "_ml"
        if self._options["ndata"].split()[1:3] == ["maintree", "0"]:
            raise InputError(f"ndata = {self._options['ndata']} only writes pruned trees. Use `maintree 1`.")
        return {
            "genetic_code": self._parse_choice("icode", dict(enumerate(NCBI_CODE_BY_ICODE))),
            "codon_frequencies": frequency_model,
            "standard_errors": bool(self._parse_number("getSE")),
            "alignment_count": max(int(self._parse_number("ndata")), 1),
            "codeml_reading": True,
        }

    def _apply_overrides(self, file_settings: dict[str, Any]) -> dict[str, Any]:
        """Return `file_settings`, by name, updated with the overrides. Those of `fixed` are merged."""
        settings = file_settings | self._overrides
        if isinstance(settings["fixed"], dict):
            settings["fixed"] = file_settings["fixed"] | settings["fixed"]
        return settings

    def _has_separate_trees(self) -> bool:
        """Return whether each of several alignments has its own tree."""
        is_requested = self._options["ndata"].split()[1:2] == ["separate_trees"]
        return bool(self._overrides.get("separate_trees", is_requested and self._parse_number("ndata") > 1))

    def _resolve_path(self, setting_name: str, option_name: str) -> Path | None:
        """Return the path in the override `setting_name`, or else in the codeml option `option_name`.

        `setting_name` is an evobatch setting, such as "tree", and `option_name` its counterpart, such as
        "treefile". The option is relative to the control file or, as in codeml, to the working directory.
        Returns None if the override is null. Raises `InputError` if neither is given, or nothing is found.
        """
        if setting_name in self._overrides:
            return (
                None
                if self._overrides[setting_name] is None
                else Path(str(self._overrides[setting_name])).expanduser()
            )
        if not (value := self._options[option_name].replace("\\", "/")):
            raise InputError(f"{self._path}: has no {option_name}. Add it, or give {setting_name}=FILE.")
        # codeml stops at the first space, so the remainder is a comment unless the full value names a file.
        directories = list(dict.fromkeys([self._path.parent, Path.cwd()]))
        for directory, name in product(directories, (value, value.split()[0])):
            if os.path.exists(directory / name):  # noqa: PTH110
                return directory / name
        raise InputError(
            f"{self._path}: {option_name} = {value} was not found in {' or in '.join(map(str, directories))}."
        )

    def _resolve_alignment_path(self) -> Path | None:
        """Return the alignment's path, or raise `InputError` if the file declares partitions."""
        if (path := self._resolve_path("alignment", "seqfile")) and path.is_file():
            with prefix_errors(path):
                if has_partitions(read_text(path, max_megabytes=MAX_SEQUENCE_MEGABYTES)):
                    raise InputError(
                        "has the option G, for which codeml gives each partition its own rate even with "
                        "Mgene = 0. evobatch lacks that. Remove the option to fit one rate."
                    )
        return path

    def _parse_number(self, name: str) -> float:
        """Return the value of the option `name` as a finite number, or raise `InputError`."""
        try:
            if math.isfinite(number := float(self._options[name].split()[0])):
                return number
        except ValueError, IndexError:
            pass
        raise InputError(f"{name} = {self._options[name]} is not a number.")

    def _parse_choice(self, name: str, choices: Mapping[Any, Any]) -> Any:
        """Return the setting value that `choices` maps the number in the codeml option `name` to.

        Raises `InputError` if that number is not a key of `choices`.
        """
        if (number := self._parse_number(name)) not in choices:
            raise InputError(
                f"{name} = {number:g} is not in evobatch, which has {', '.join(map(str, choices))}."
            )
        return choices[number]

    def _reject_unsupported_options(self, ignored_options: Collection[str]) -> None:
        """Raise `InputError` for each option outside `ignored_options` that requests a missing feature."""
        problems = [
            f"{name} = {self._options[name]} asks for {feature}, which evobatch lacks."
            for name, (allowed, feature) in UNSUPPORTED_OPTIONS.items()
            if name in self._options and name not in ignored_options and self._parse_number(name) != allowed
        ]
        if self._parse_number("seqtype") != 1:
            problems.append(
                f"seqtype = {self._options['seqtype']} asks for amino acids; evobatch has only seqtype = 1."
            )
        if problems:
            raise InputError(*problems)

    def _parse_site_models(self) -> list[int]:
        """Return the numbers in the option NSsites, or raise `InputError` if it starts with none."""
        if not (numbers := re.findall(r"\d+", re.split(r"[^\d\s,]", self._options["NSsites"])[0])):
            raise InputError(f"NSsites = {self._options['NSsites']} is not a list of numbers.")
        return list(map(int, numbers))

    def _translate_model_options(self) -> dict[str, Any]:
        """Return the settings `models` and `fixed`, and any class counts, that the model options specify.

        The keys are `models`, a list of evobatch model names; `fixed`, the fixed values by parameter name;
        and, if a model has such classes, their number in `site_classes` or `beta_classes`.
        """
        keys = [(int(self._parse_number("model")), number) for number in self._parse_site_models()]
        if unsupported_keys := [key for key in keys if key not in CODEML_MODELS]:
            raise InputError(
                *(
                    f"model = {model_code} with NSsites = {nssites_code} is not a model of evobatch."
                    for model_code, nssites_code in unsupported_keys
                )
            )
        model_names, fixed = [CODEML_MODELS[key][0] for key in keys], {}
        if self._parse_number("fix_kappa"):
            fixed["kappa"] = self._parse_number("kappa")
        if self._parse_number("fix_omega"):
            (name, parameter), omega = CODEML_MODELS[keys[0]], self._parse_number("omega")
            if parameter is None or len(keys) > 1:
                raise InputError("fix_omega = 1 needs one model with one ratio to fix. Name it in `fixed`.")
            if omega == 1 and name in NULL_MODEL_AT_OMEGA_ONE:
                model_names = [NULL_MODEL_AT_OMEGA_ONE[name]]
            elif name == "free_ratio":
                fixed[f"{parameter}{self._find_last_branch_number()}"] = omega
            elif parameter:
                fixed[parameter + (self._find_last_branch_label() if parameter.endswith("_") else "")] = omega
        class_setting_by_model = {"m3": "site_classes", **dict.fromkeys(("m7", "m8", "m8a"), "beta_classes")}
        class_counts = {
            class_setting_by_model[name]: BATCH_CLASS_COUNTS[class_setting_by_model[name]]
            if len(keys) > 1
            else self._parse_number("ncatG")
            for name in model_names
            if name in class_setting_by_model
        }
        return {"models": model_names, "fixed": fixed, **class_counts}

    def _find_last_branch_number(self) -> int:
        """Return our number, from 1, of codeml's last branch, which leads to the last tip in the tree's text.

        Raises `InputError` unless that branch keeps its number and its own dN/dS in the gene's tree.
        """
        tree, path = self._parse_selected_tree(), self._resolve_path("alignment", "seqfile")
        if (
            tree is None
            or path is None
            or not path.is_file()
            or self._parse_number("ndata") > 1
            or self._overrides.get("outgroup")
            or len(read_sequences(path).names) != tree.tip_count
            or (tree.is_rooted and tree.tip_count - 1 in tree.children[-1])
        ):
            raise InputError(
                "fix_omega = 1 with model = 1 fixes the branch to the tree's last tip. That needs one "
                "alignment with every tip, no outgroup, and a last tip that is not one of two root branches."
            )
        return tree.tip_count

    def _find_last_branch_label(self) -> str:
        """Return the last branch label of the selected tree, or "1" if there is none."""
        if self._has_separate_trees():
            raise InputError("fix_omega = 1 needs one tree for all alignments. Name the ratio in `fixed`.")
        tree = self._parse_selected_tree()
        return ["1", *(list_label_names(tree) if tree else [])][-1]

    def _parse_selected_tree(self) -> Tree | None:
        """Return the tree that the override `tree_number` selects, by default the first; None if absent."""
        texts, tree_number = self.read_tree_texts(), self._overrides.get("tree_number") or 1
        is_listed = tree_number in range(1, len(texts) + 1)
        return parse_tree(texts[int(tree_number) - 1])[0] if is_listed else None
