"""Joining of the exons in the CDS FASTA files of UCSC's multiple alignments."""

import re
from collections import defaultdict

from evobatch.errors import InputError, format_truncated_list
from evobatch.formats.molecular.sequences import RawAlignment

# As in "NM_000546.6_hg38_2_10 22 2 0 chr17:7676382-7676403-": then follow the length and both frames.
_HEADER_PATTERN = re.compile(
    r"(?P<transcript>(?:[NX]M_)?[^\s_]+)_(?P<species>\S+)_(?P<exon>\d{1,4})_(?P<exon_count>\d{1,4})"
    r" \d+ [012] [012](?: .*)?"
)


def join_exons(records: RawAlignment) -> RawAlignment:
    """Return one sequence per species if the FASTA `records` are UCSC's exons, and otherwise `records`.

    Raises `InputError` if the exons are of several transcripts, or if a species lacks or repeats an exon.
    """
    headers = [header for name in records.names if (header := _HEADER_PATTERN.fullmatch(name))]
    if not headers or len(headers) < len(records.names):
        return records
    transcripts = list(dict.fromkeys(header["transcript"] for header in headers))
    if len(transcripts) > 1:
        raise InputError(
            f"is UCSC's exon-by-exon FASTA of {len(transcripts):,} transcripts: "
            f"{format_truncated_list(transcripts, 3)}. Save each transcript as a file of its own."
        )
    exons_by_species = defaultdict(list)
    for header, row in zip(headers, records.rows, strict=True):
        exons_by_species[header["species"]].append((int(header["exon"]), row))
    exon_count = int(headers[0]["exon_count"])
    for species, exons in exons_by_species.items():
        exons.sort()
        if [number for number, _ in exons] != list(range(1, exon_count + 1)):
            raise InputError(
                f"is UCSC's exon-by-exon FASTA, but {species} does not have each of the "
                f"{exon_count} exons once."
            )
    return RawAlignment(
        tuple(exons_by_species),
        tuple("".join(row for _, row in exons) for exons in exons_by_species.values()),
        notes=(f"The exons of UCSC's FASTA were joined: {exon_count} of {transcripts[0]}.",),
    )
