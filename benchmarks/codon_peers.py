"""Run codeml and IQ-TREE on the models that they share with evobatch."""

import atexit
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import psutil

from evobatch.formats.molecular.newick import format_newick
from evobatch.phylo.alignment import CodonAlignment
from evobatch.phylo.tree import Tree, build_tree

CODEML_MODELS = {
    "m0": {"model": 0, "NSsites": 0},
    "m3": {"model": 0, "NSsites": 3, "ncatG": 2},
    **{
        name: {"model": 0, "NSsites": number, "ncatG": 10}
        for name, number in (
            ("m1a", 1),
            ("m2a", 2),
            ("m2a_rel", 22),
            ("m7", 7),
            ("m8", 8),
            ("sites", "0 1 2 7 8"),
        )
    },
    "branch": {"model": 2, "NSsites": 0},
    "clade_c": {"model": 3, "NSsites": 2, "ncatG": 3},
    "branch_site_a_null": {"model": 2, "NSsites": 2, "fix_omega": 1, "omega": 1},
    "branch_site_a": {"model": 2, "NSsites": 2, "omega": 1.5},
    "branch_site_b": {"model": 2, "NSsites": 3, "ncatG": 4, "omega": 1.5},
}
CODEML_CODES = {1: 0, 2: 1}


@dataclass
class PeerRun:
    """A running peer program in its own directory, whose `output` file has a log-likelihood at `pattern`."""

    label: str
    directory: Path
    command: list[str]
    output: str
    pattern: str
    seconds: float = 0.0  # CPU
    finished: bool = False
    process: subprocess.Popen[bytes] = field(init=False)

    def __post_init__(self) -> None:
        silent = subprocess.DEVNULL
        # Debian's commands are wrapper scripts, so a peer is a whole group of processes.
        self.process = subprocess.Popen(
            self.command,
            cwd=self.directory,
            stdin=silent,
            stdout=silent,
            stderr=silent,
            start_new_session=True,
        )
        atexit.register(self.stop)

    def poll(self) -> bool:
        """Update `seconds`, and return whether the peer has exited."""
        if self.process.returncode is None:
            pid, status, usage = os.wait4(self.process.pid, os.WNOHANG)
            if pid:
                self.process.returncode, self.finished = status, True
                self.seconds = usage.ru_utime + usage.ru_stime
            else:
                with suppress(psutil.NoSuchProcess):
                    process = psutil.Process(self.process.pid)
                    self.seconds = sum(
                        sum(member.cpu_times()[:2]) for member in (process, *process.children(True))
                    )
        return self.process.returncode is not None

    def stop(self) -> None:
        """Kill the peer's process group if it is still running."""
        if not self.poll():
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait(self, timeout_seconds: float) -> PeerRun:
        """Wait until the peer exits or has used `timeout_seconds` of CPU time, then stop it and return it."""
        while not self.poll() and self.seconds < timeout_seconds:
            time.sleep(0.02)
        self.stop()
        return self

    @property
    def log_likelihood(self) -> float:
        path = self.directory / self.output
        match = re.search(self.pattern, path.read_text()) if path.exists() else None
        return float(match[1]) if match else np.nan


def remove_root(tree: Tree) -> Tree:
    """Return `tree` without the root's extra branch, whose length the peers could not estimate."""
    if not tree.is_rooted:
        return tree
    kept, dissolved = tree.children[-1]
    parent = [tree.root_index if above == dissolved else above for above in tree.parent_indices.tolist()]
    marks = [*tree.branch_labels, ""]
    marks[kept] = marks[kept] or marks[dissolved]
    return build_tree(parent, dict(enumerate(tree.tip_names)), [np.nan] * len(parent), marks)


def _write_inputs(directory: Path, alignment: CodonAlignment, tree: Tree, marks: bool) -> None:
    """Write the alignment and tree into `directory`, with plain names, no lengths, and labels if `marks`."""
    directory.mkdir(parents=True)
    names = tuple(f"t{number}" for number in range(tree.tip_count))
    rows = [f"{name}  {row}" for name, row in zip(names, alignment.decode_sequences(), strict=True)]
    (directory / "gene.phy").write_text(f"{len(names)} {3 * alignment.site_count}\n" + "\n".join(rows) + "\n")
    plain = replace(remove_root(tree), tip_names=names)
    plain = replace(
        plain,
        branch_lengths=np.full(plain.branch_count, np.nan),
        branch_labels=tuple("1" if label else "" for label in plain.branch_labels),
    )
    (directory / "gene.nwk").write_text(format_newick(plain, include_labels=marks) + "\n")


def start_codeml(
    directory: Path, alignment: CodonAlignment, tree: Tree, model: str, method: int, **settings: float
) -> PeerRun:
    """Start codeml in the new `directory` on `model`, with its `method` and further control `settings`."""
    _write_inputs(directory, alignment, tree, marks=CODEML_MODELS[model]["model"] > 1)
    control = {
        "seqfile": "gene.phy",
        "treefile": "gene.nwk",
        "outfile": "out.txt",
        "noisy": 0,
        "seqtype": 1,
        "CodonFreq": 5,
        "estFreq": 0,
        "icode": CODEML_CODES[alignment.genetic_code],
        "fix_kappa": 0,
        "kappa": 2,
        "fix_omega": 0,
        "omega": 0.4,
        "fix_alpha": 1,
        "alpha": 0,
        "cleandata": 0,
        "Small_Diff": 5e-7,
        "method": method,
        **CODEML_MODELS[model],
        **settings,
    }
    (directory / "codeml.ctl").write_text("".join(f"{key} = {value}\n" for key, value in control.items()))
    return PeerRun(f"codeml, method {method}", directory, ["codeml"], "out.txt", r"lnL\(.*\):\s+(-[\d.]+)")


def start_iqtree(directory: Path, alignment: CodonAlignment, tree: Tree) -> PeerRun:
    """Start IQ-TREE in the new `directory` on M0, the only one of these models that it has."""
    _write_inputs(directory, alignment, tree, marks=False)
    options = (
        f"-s gene.phy -te gene.nwk -st CODON{alignment.genetic_code} -m MGK+F3X4 -nt 1 -seed 1 -keep-ident"
    )
    pattern = r"Log-likelihood of the tree: (-[\d.]+)"
    return PeerRun("IQ-TREE", directory, ["iqtree2", *options.split()], "gene.phy.iqtree", pattern)


def read_codeml_site_posteriors(run: PeerRun) -> list[np.ndarray]:
    """Return the probability of classes 2a and 2b by site in `run`: naive, then Bayes empirical Bayes."""
    tables = re.split(r"Empirical Bayes \([NB]EB\) probabilities", (run.directory / "rst").read_text())[1:]
    row = r"^ *\d+ \S +[\d.]+ +[\d.]+ +([\d.]+) +([\d.]+) +\("
    return [np.array(re.findall(row, table, re.MULTILINE), dtype=float).sum(axis=1) for table in tables]
