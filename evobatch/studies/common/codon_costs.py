"""Estimates of the time, memory and disk space that codon fits need, for a study's plan."""

from evobatch.codon.models.analysis_plan import AnalysisPlan

# The bytes for each codon of each taxon in one class of sites, and the classes' worth that any fit adds.
BYTES_PER_CLASS_CODON, OVERHEAD_CLASS_COUNT = 330, 1.5
# A fit needs more iterations and restarts on a large tree, which take as long as up to this many further
# codons for each taxon. Half of them apply at the given number of taxa.
MAX_RESTART_CODONS, HALF_RESTART_TAXON_COUNT = 1200, 700
# The transition matrices of one taxon need as much memory, and as much time, as this many codons.
MATRIX_OVERHEAD_CODONS = 400
# The fixed cost of any fit, as bytes of a typical gene, and the codons of such a gene.
OVERHEAD_BYTES, TYPICAL_CODON_COUNT = 10_000, 200


def compute_effective_megabytes(taxon_count: int, size_bytes: float) -> float:
    """Return the megabytes of typical genes that take as long to fit as one alignment.

    The alignment has `taxon_count` sequences, and `size_bytes` nucleotides in all of them together.
    """
    codon_count = size_bytes / 3 + MATRIX_OVERHEAD_CODONS * taxon_count
    typical_bytes = 3 * codon_count * TYPICAL_CODON_COUNT / (TYPICAL_CODON_COUNT + MATRIX_OVERHEAD_CODONS)
    return (OVERHEAD_BYTES + typical_bytes) / 1e6


def estimate_fit_seconds(plan: AnalysisPlan, taxon_count: int, size_bytes: float) -> float:
    """Return the approximate CPU seconds of fitting the models of `plan` to one alignment.

    The alignment has `taxon_count` sequences, and `size_bytes` nucleotides in all of them together.
    """
    seconds_per_megabyte = sum(model.seconds_per_megabyte for model in plan.models)
    restart_codons = MAX_RESTART_CODONS * taxon_count / (taxon_count + HALF_RESTART_TAXON_COUNT)
    size_bytes += 3 * restart_codons * taxon_count
    return seconds_per_megabyte * compute_effective_megabytes(taxon_count, size_bytes)


def estimate_fit_memory(plan: AnalysisPlan, taxon_count: int, codon_count: float) -> float:
    """Return the approximate peak memory, in bytes, of fitting the models of `plan` to one alignment.

    The alignment has `taxon_count` sequences, and `codon_count` codons in all sequences together.
    """
    codon_count += MATRIX_OVERHEAD_CODONS * taxon_count
    return codon_count * BYTES_PER_CLASS_CODON * (plan.count_max_classes() + OVERHEAD_CLASS_COUNT)


def estimate_disk_bytes(plan: AnalysisPlan, taxon_count: int, site_count: float) -> float:
    """Return the approximate bytes of one analysis's checkpoint, part of results.nc and table rows.

    The analysis fits the models of `plan` to `taxon_count` sequences of `site_count` codons.
    """
    return 150 * site_count + (2000 + 150 * taxon_count + 100 * site_count) * len(plan.models)
