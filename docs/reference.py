"""Write docs/settings.md and docs/variables.md from the code: python -m docs.reference"""

from pathlib import Path

from evobatch.config.catalogue import find_config_groups, list_public_options
from evobatch.config.compose import compose_config
from evobatch.config.experiment import RunSettings
from evobatch.config.schema import flatten_model_fields, format_allowed_values, load_settings_class
from evobatch.config.settings_help import format_default_value
from evobatch.studies.genes.variables import define_gene_variables
from evobatch.studies.pairwise.variables import VARIABLES as PAIRWISE
from evobatch.studies.paths.variables import VARIABLES as PATHS
from evobatch.studies.scan.variables import define_scan_variables
from evobatch.studies.simulations.variables import VARIABLES as SIMULATIONS
from evobatch.studies.site_fitness.study import VARIABLES as SITE_FITNESS
from evobatch.studies.walks.variables import VARIABLES as WALKS

# By study name: the heading, the experiment whose defaults are shown, and the variable schemas.
STUDIES = {
    "walks": ("Adaptive walks", "fgm2d", WALKS),
    "paths": ("Measured landscapes", "paths", PATHS),
    "genes": ("Genes", "pgbsm", define_gene_variables(has_multiple_traits=False)),
    "pairwise": ("Pairs of sequences", "pairwise", PAIRWISE),
    "scan": ("Genome scans", "scan", define_scan_variables(has_multiple_traits=False)),
    "simulations": ("Codon simulations", "power", SIMULATIONS),
    "site_fitness": ("Site fitnesses", "site_fitness", SITE_FITNESS),
}


def format_markdown_table(header, rows):
    """Return a Markdown table with the column titles `header` and `rows`, each a list of strings."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def format_settings_table(settings_class, config):
    """Return a Markdown table of the fields of `settings_class`, with the defaults that `config` gives."""
    rows = [
        [
            f"`{key}`",
            f"`{format_default_value(key, field, config)}`",
            format_allowed_values(field),
            field.description or "",
        ]
        for key, field in flatten_model_fields(settings_class).items()
        if not key.endswith(".name")
    ]
    return format_markdown_table(["Key", "Default", "Allowed", "Meaning"], rows)


def build_reference_pages():
    """Return the Markdown text of the settings and variables references, by file name."""
    configs = {
        name: compose_config({"experiment": name}, [])
        for name in list_public_options(find_config_groups()["experiment"])
    }
    settings = [
        "# Settings",
        "Generated from the code. `evobatch --help` lists the options of the groups `executor`,\n"
        "`landscape`, `mutation` and `inference`; some of a group's keys apply to some options only.",
        "## Every experiment",
        format_settings_table(RunSettings, {}),
    ]
    variables = [
        "# Variables",
        "Generated from the code. A run stores those that its settings call for. A grid puts its swept\n"
        "dimensions first, and several traits add a `trait` dimension to the results of genes.",
    ]
    for study, (title, default_experiment, schemas) in STUDIES.items():
        experiment_names = ", ".join(
            f"`{name}`" for name, config in configs.items() if config["study"] == study
        )
        settings += [
            f"## {title}",
            f"For {experiment_names}. The defaults are those of `{default_experiment}`.",
        ]
        settings.append(format_settings_table(load_settings_class(study), configs[default_experiment]))
        rows = [
            [f"`{name}`", ", ".join(schema.dimensions), schema.dtype, schema.description]
            for name, schema in schemas.items()
        ]
        variables += [
            f"## {title}",
            format_markdown_table(["Variable", "Dimensions", "Type", "Meaning"], rows),
        ]
    return {"settings.md": "\n\n".join(settings) + "\n", "variables.md": "\n\n".join(variables) + "\n"}


if __name__ == "__main__":
    for name, text in build_reference_pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
