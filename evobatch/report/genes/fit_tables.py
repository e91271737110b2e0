"""Tables of one gene's tests, model fits and parameter estimates."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.codon.models.catalogue import MODELS, get_model
from evobatch.codon.significance import compute_p_value_floor
from evobatch.report.genes.subset import drop_skipped_tests
from evobatch.report.items import ReportTable
from evobatch.studies.common.gene_tables import build_model_table, build_summary_table

MODEL_DESCRIPTIONS = {
    "m0": "One dN/dS for the whole gene",
    "m1a": "Conserved and neutral sites",
    "m2a": "Conserved, neutral and positively selected sites",
    "m2a_rel": "Conserved and neutral sites, and a third class",
    "m3": "Classes of sites, each with its own dN/dS",
    "m7": "dN/dS varies among sites, from 0 to 1",
    "m8": "As m7, with positively selected sites",
    "m8a": "As m7, with neutral sites",
    "clm3": "Sites switch between a low and a high dN/dS",
    "pgbsm_null": "Sites are constant or switch between two dN/dS, whatever the trait",
    "pgbsm": "As pgbsm_null, and some sites respond where the trait changes",
    "branch_site_a_null": "Some sites become neutral on the foreground",
    "branch_site_a": "Some sites are positively selected on the foreground",
    "branch_site_b": "Some sites take another dN/dS on the foreground",
    "branch": "A dN/dS for each set of labelled branches",
    "free_ratio": "A dN/dS for each branch",
    "clade_c": "One class of sites differs between clades; another is neutral",
    "clade_d": "One class of sites differs between clades",
    "busted_null": "dN/dS varies among sites and branches, up to 1 on the tested ones",
    "busted": "As busted_null, with episodes of dN/dS above 1",
    "relax_null": "dN/dS varies among sites and branches, alike in foreground and background",
    "relax": "As relax_null, with the foreground's ratios raised to a power",
    "fel": "One dN/dS, as the basis for two rates at each site",
    "meme": "One dN/dS, as the basis for episodes at each site",
}
COLUMN_DECIMALS = dict.fromkeys(
    [
        "log-likelihood",
        "log-likelihood of the sequences",
        "of the trait",
        "total",
        "AIC",
        "ΔAIC",
        "statistic",
    ],
    2,
)
PARAMETER_DESCRIPTIONS = {
    r"kappa": "Transition/transversion rate ratio (under gtr, of A-G to A-C)",
    **{
        f"rate_{pair.lower()}": f"Rate of {'-'.join(pair)}, relative to A-C"
        for pair in ("AT", "CG", "CT", "GT")
    },
    **{f"mutation_bias_{base.lower()}": f"Rate of mutation to {base}, relative to G" for base in "TCA"},
    r"frequency_factor_(\w+)": "Fitted over observed frequency, relative to the commonest",
    r"(double|triple)_ratio": r"Number of \1 mutations for each single one",
    r"synonymous_ratio(\d+)": r"Rate of rate class \1, relative to the next",
    r"synonymous_p(\d+)": r"Share of sites in rate class \1",
    r"synonymous_rate(\d+)": r"Rate of rate class \1, relative to the mean",
    r"relaxation_k": "Power to which the foreground raises each dN/dS; below 1, selection is relaxed",
    r"omega(\d)_(background|unclassified)": r"dN/dS of class \1 on the \2 branches",
    r"p(\d)_(background|unclassified)": r"Share of class \1 on the \2 branches",
    r"omega": "dN/dS",
    r"omega(\d+)": r"dN/dS of site class \1",
    r"omega_s": "dN/dS of the extra class of sites",
    r"omega\d?_(background|label_.+|branch_.+)": r"dN/dS on \1",
    r"p(\d+)": r"Share of sites in class \1",
    r"beta_[pq]": "Shape of the beta distribution of dN/dS",
    r"delta": "Rate at which a site switches between the two dN/dS",
    r"pi0": "Share of sites whose amino acid never changes",
    r"pi_(r?cw|bw)": r"Share of \1 sites",
    r"lambda": "Rate at which the trait changes",
}


def describe_parameter(name: str) -> str:
    """Return a description of the model parameter `name`, or "" if it has none."""
    matches = ((re.fullmatch(pattern, name), text) for pattern, text in PARAMETER_DESCRIPTIONS.items())
    return next((match.expand(text).replace("_", " ") for match, text in matches if match), "")


def iter_fit_tables(gene: xr.Dataset, title_suffix: str) -> Iterator[ReportTable]:
    """Yield the test, model and estimate tables of the one-gene dataset `gene`.

    `title_suffix`, such as " (habitat)", is appended to each title.
    """
    if "test" in gene.dims:
        yield _build_test_table(gene, title_suffix)
    if "model" not in gene.dims or (models := build_model_table(gene)).empty:
        return
    needs_trait = models["model"].map(lambda name: MODELS[name].needs_trait)
    if needs_trait.any():
        caption = (
            "The total is the sum of the two log-likelihoods, and AIC and the tests between these models "
            "use it."
        )
        if not needs_trait.all():
            caption += (
                " Because these models also describe the trait, their AIC cannot be compared with that of "
                "the other models."
            )
        yield ReportTable(
            f"Models of the sequences and the trait{title_suffix}",
            caption,
            _build_fit_table(models[needs_trait], True),
            decimals=COLUMN_DECIMALS,
        )
    if not needs_trait.all():
        yield ReportTable(
            f"Models of the sequences{title_suffix}",
            "",
            _build_fit_table(models[~needs_trait], False),
            decimals=COLUMN_DECIMALS,
        )
    yield _build_estimate_table(models, gene["parameter"].values.tolist(), title_suffix)


def _build_fit_table(models: pd.DataFrame, needs_trait: bool) -> pd.DataFrame:
    """Return the log-likelihoods and AIC of `models`, including the trait's term if `needs_trait`.

    `models` has a row per fitted model, with `model`, `converged`, `parameter_count`, `log_likelihood`,
    `phenotype_log_likelihood` and `aic`. The result has the same rows, under display headings, and adds each
    model's description and ΔAIC.
    """
    table = {
        "model": models["model"] + np.where(models["converged"], "", " (not converged)"),
        "what it assumes": [MODEL_DESCRIPTIONS.get(name, MODELS[name].finding) for name in models["model"]],
        "parameters": models["parameter_count"],
    }
    sequence_log_likelihood, trait_log_likelihood = (
        models["log_likelihood"],
        models["phenotype_log_likelihood"],
    )
    if needs_trait:
        table |= {
            "log-likelihood of the sequences": sequence_log_likelihood,
            "of the trait": trait_log_likelihood,
            "total": sequence_log_likelihood + trait_log_likelihood,
        }
    else:
        table["log-likelihood"] = sequence_log_likelihood
    return pd.DataFrame(table | {"AIC": models["aic"], "ΔAIC": models["aic"] - models["aic"].min()})


def _build_estimate_table(models: pd.DataFrame, parameters: list[str], title_suffix: str) -> ReportTable:
    """Return a table with one row for each estimated one of `parameters`, and one column per model.

    `models` has a row per fitted model, with `model`, `on_bound`, and the columns `NAME` and `NAME_se` for
    each name in `parameters`; those that are entirely NaN are omitted. The result starts with the columns
    "parameter" and "meaning", and its cells are formatted text. Its download has three columns per model:
    the estimate, its standard error, and whether it is on a bound. `title_suffix` is appended to its title.
    """

    def format_estimate(row: dict, name: str) -> str:
        """Format the parameter `name` of the model `row`, with its standard error and * if at a bound.

        `row` has the estimate under `name`, its standard error under `{name}_se`, and the space-separated
        parameters at a bound under "on_bound". Returns "" if the estimate is not finite.
        """
        standard_error = f" ± {row[f'{name}_se']:.2g}" if np.isfinite(row[f"{name}_se"]) else ""
        bound_marker = "*" * (name in row["on_bound"].split())
        return f"{row[name]:.3g}{standard_error}{bound_marker}" if np.isfinite(row[name]) else ""

    # The classes of one parameter, such as omega1 to omega3, are listed together.
    stems = [re.sub(r"\d+", "", name) for name in parameters]
    ordered_parameters = sorted(zip(map(stems.index, stems), map(len, parameters), parameters, strict=True))
    estimated_parameters = [name for *_, name in ordered_parameters if models[name].notna().any()]
    text_columns: dict[str, list] = {
        "parameter": estimated_parameters,
        "meaning": list(map(describe_parameter, estimated_parameters)),
    }
    csv_columns = dict(text_columns)
    for row in models.to_dict("records"):
        model = row["model"]
        text_columns[model] = [format_estimate(row, name) for name in estimated_parameters]
        csv_columns[model] = [row[name] for name in estimated_parameters]
        csv_columns[f"{model}_se"] = [row[f"{name}_se"] for name in estimated_parameters]
        csv_columns[f"{model}_on_bound"] = [name in row["on_bound"].split() for name in estimated_parameters]
    return ReportTable(
        f"Estimates{title_suffix}",
        "Each estimate is followed by ± one standard error, where that is known. An estimate with * lies on "
        "a limit of its range.",
        pd.DataFrame(text_columns),
        key_column_count=2,
        csv_rows=pd.DataFrame(csv_columns),
    )


def _build_test_table(gene: xr.Dataset, title_suffix: str) -> ReportTable:
    """Return the table of the tests that were run on the one-gene dataset `gene`.

    It has a row per test, with its null model, statistic, p-values and whether it is significant.
    `title_suffix` is appended to its title.
    """
    summary = build_summary_table(drop_skipped_tests(gene))
    headings = {
        "test": "test",
        "null_model": "against",
        "lrt_statistic": "statistic",
        "degrees_of_freedom": "df",
        "chi_squared_p_value": "χ² p-value",
        "confirmation_p_value": "confirming p-value",
        "p_value": "p-value",
        "q_value": "q-value",
        "significant": "significant",
        "unconfirmed_cause": "explained by",
    }
    table = summary.filter(list(headings)).rename(columns=headings)
    is_fitted = table["statistic"].notna()
    if "df" in table:  # absent if the run fitted no gene
        table["df"] = table["df"].where(is_fitted)
    if table["q-value"].equals(table["p-value"]):
        table = table.drop(columns="q-value")
    if "χ² p-value" in table and table["χ² p-value"].equals(table["p-value"]):
        table = table.drop(columns="χ² p-value")
    table.insert(1, "looks for", [get_model(name).finding for name in summary["test"]])
    caption = (
        "The likelihood ratio statistic is 2 × (log-likelihood of the model − log-likelihood of its null "
        "model, which is under “against”)."
    )
    if any(get_model(name).needs_trait for name in summary["test"]):
        caption += " It includes the log-likelihood of the trait only if both models have one."
    if not is_fitted.any():
        caption = (
            "The p-value comes from simulated traits. The codon models were not fitted to this gene; "
            "fit_genes=all fits them to every gene."
        )
    elif "calibration_replicates" in summary:
        caption += (
            " Significance is decided by the p-value from simulations. The χ² p-value is given only for "
            "comparison."
        )
    if "confirming p-value" in table and table["confirming p-value"].notna().any():
        caption += (
            " A significant test of selection is repeated with suspect codons masked, and with rate "
            "variation and multi-nucleotide changes allowed. It counts only if it is significant both "
            "times."
        )
    if any(get_model(name).site_test for name in summary["test"]):
        caption += (
            " For fel and meme, the statistic is the best site's, and the p-value allows for all sites."
        )
    return ReportTable(
        f"Tests{title_suffix}",
        caption,
        table.replace("", np.nan).dropna(axis=1, how="all"),
        decimals=COLUMN_DECIMALS,
        p_value_floor=compute_p_value_floor(summary.get("calibration_replicates", 0)),
    )
