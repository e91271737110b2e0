"""The reconstructed history of a trait on a gene's tree: its states, gains and losses."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from evobatch.formats.molecular.newick import derive_node_names, format_newick, parse_newick
from evobatch.phylo.tree import Tree
from evobatch.studies.genes.variables import has_trait_test

MIN_LISTED_PROBABILITY = 0.5


@dataclass(frozen=True)
class TraitHistory:
    """A gene's tree with the trait's tip states and changes. All arrays have shape (branches,)."""

    tree: Tree
    model_name: str  # the model under which the branch lengths were fitted
    tip_states: list[str]  # empty where unknown
    has_change: NDArray[np.bool_]  # in the most probable history
    change_prior: NDArray[np.float64]  # marginal probability given the trait alone; NaN if not computed
    change_posterior: NDArray[np.float64]
    evidence_share: NDArray[np.float64]  # each branch's fraction of the evidence for an association
    is_foreground: NDArray[np.bool_]
    masked_tips: tuple[int, ...] = ()  # indices of the tips that the trait test treated as unknown
    trait_name: str = ""  # empty if the run has no trait

    def infer_node_states(self) -> list[str]:
        """Return the state of each node, or "" where it is unknown.

        The list is by node index: tips first, and the root last. The changes partition the tree into regions,
        each of which takes the most frequent state of its tips. Without any change, all entries are "".
        """
        region_by_node = np.arange(len(self.tree.parent_indices))
        for node in reversed(np.flatnonzero(~self.has_change)):
            region_by_node[node] = region_by_node[self.tree.parent_indices[node]]
        state_counts: dict[int, Counter[str]] = defaultdict(Counter)
        for tip, state in enumerate(self.tip_states):
            state_counts[int(region_by_node[tip])].update(
                [state] if state and tip not in self.masked_tips else []
            )
        if not self.has_change.any():
            return [""] * len(region_by_node)
        return [
            state_counts[region].most_common(1)[0][0] if state_counts[region] else ""
            for region in region_by_node.tolist()
        ]

    def describe_changes(self) -> dict[int, str]:
        """Return a description of each change, such as "gain: a → b", by branch index.

        A change to the root's state is a loss, and a change to any other state is a gain.
        """
        states, descriptions = self.infer_node_states(), {}
        for branch in np.flatnonzero(self.has_change).tolist():
            parent_state, child_state = states[self.tree.parent_indices[branch]], states[branch]
            if not parent_state or not child_state or parent_state == child_state:
                descriptions[branch] = "change, direction unknown"
            else:
                kind = "change" if not states[-1] else "loss" if child_state == states[-1] else "gain"
                descriptions[branch] = f"{kind}: {parent_state} → {child_state}"
        return descriptions

    def build_change_table(self) -> pd.DataFrame:
        """Return one row per branch that changes in the best history or has a high probability of change.

        The columns are the branch's name, its change in that history and, where computed, its prior and
        posterior probability of a change and its share of the evidence."""
        changes = self.describe_changes()
        listed_branches = np.flatnonzero(
            self.has_change | (np.fmax(self.change_prior, self.change_posterior) >= MIN_LISTED_PROBABILITY)
        ).tolist()
        columns = {
            "branch": np.array(derive_node_names(format_newick(self.tree)))[listed_branches],
            "likeliest history": [changes.get(branch, "no change") for branch in listed_branches],
            "probability of a change": self.change_prior[listed_branches],
            "given the sequences too": self.change_posterior[listed_branches],
            "share of the evidence": self.evidence_share[listed_branches],
        }
        table = pd.DataFrame(columns).sort_values(list(columns)[:1:-1], ascending=False)
        return table.dropna(axis=1, how="all")


def extract_trait_history(gene: xr.Dataset) -> TraitHistory:
    """Return the tree and the trait history stored in `gene`, a dataset of one gene and one trait."""
    newick_by_model = {}
    if "model" in gene.dims:
        pairs = zip(gene["model"].values, gene["fitted_tree"].values[0], strict=True)
        newick_by_model = {name: newick for name, newick in pairs if newick}
    newick_by_model = newick_by_model or {"m0": gene["m0_tree"].item()}
    model = "pgbsm" if "pgbsm" in newick_by_model else [*newick_by_model][-1]
    tree = parse_newick(newick_by_model[model])
    state_by_taxon, trait_name = {}, ""
    if "taxon_state" in gene and gene.sizes["trait"]:
        trait_name = gene["trait"].item(0)
        state_by_taxon = dict(
            zip(gene["taxon"].values.tolist(), gene["taxon_state"].values[:, 0].tolist(), strict=True)
        )

    def get_branch_values(name: str) -> NDArray[np.float64]:
        """Return the variable `name` as floats of shape (branches,), or NaN if `gene` lacks it."""
        if name not in gene or gene.sizes["branch"] < tree.branch_count:
            return np.full(tree.branch_count, np.nan)
        return gene[name].values.reshape(gene.sizes["branch"], -1)[: tree.branch_count, 0].astype(float)

    evidence_share = get_branch_values("branch_origin_share")
    # With no origins, masking would leave a single state, so the history was inferred from all tips.
    has_origins = has_trait_test(gene) and gene["origins"].item() > 0
    return TraitHistory(
        tree,
        model,
        [state_by_taxon.get(name, "") for name in tree.tip_names],
        has_change=np.isfinite(evidence_share)
        if np.isfinite(evidence_share).any()
        else get_branch_values("map_changes") == 1,
        change_prior=get_branch_values("branch_change_prior"),
        change_posterior=get_branch_values("branch_change_posterior"),
        evidence_share=evidence_share,
        is_foreground=get_branch_values("branch_foreground") == 1,
        masked_tips=tuple(np.flatnonzero(get_branch_values("branch_masked") == 1).tolist())
        if has_origins
        else (),
        trait_name=trait_name,
    )
