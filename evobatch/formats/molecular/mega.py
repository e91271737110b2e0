"""A parser for MEGA alignments, which obeys their `!Format` command."""

import re

from evobatch.errors import InputError
from evobatch.formats.molecular.sequences import MATCH_SYMBOL, RawAlignment, expand_match_symbols

SIGNATURE_PATTERN = re.compile(r"\s*+#mega\b", re.IGNORECASE)
_COMMENT_PATTERN = re.compile(r"\[[^\]]*+\]")
_COMMAND_PATTERN = re.compile(r"^[ \t]*!(\w*+)([^;]*+);", re.MULTILINE)
# A value extends to the next option, because the name of a code table may have spaces.
_OPTION_PATTERN = re.compile(r"(\w++)\s*+=\s*+(\S.*?)\s*(?=\s\w++\s*+=|\Z)", re.DOTALL)
_SYMBOL_BY_OPTION = {"indel": "-", "missing": "?", "identical": MATCH_SYMBOL, "matchchar": MATCH_SYMBOL}


def parse_mega(text: str) -> RawAlignment:
    """Return the alignment in the MEGA `text`, with standard symbols for gaps and missing data.

    Match symbols are expanded, and a group tag, as in Human_{Mammal}, is removed from a name. The result's
    `code_table` is the file's `CodeTable`, unless that is Standard, which MEGA writes by default.
    """
    text = _COMMENT_PATTERN.sub("", text)
    options = [
        (key.lower(), value.strip("'\""))
        for command, arguments in _COMMAND_PATTERN.findall(text)
        if command.lower() not in ("title", "description")
        for key, value in _OPTION_PATTERN.findall(arguments)
    ]
    if any(
        re.fullmatch("property=(noncoding|intron)|codonstart=[23]", f"{key}={value.lower()}")
        for key, value in options
    ):
        raise InputError("is a MEGA file with non-coding or shifted domains. Export whole codons as FASTA.")
    translation_table = {
        ord(symbol): _SYMBOL_BY_OPTION[key]
        for key, value in options
        if key in _SYMBOL_BY_OPTION
        for symbol in (value[:1] + value[:1].swapcase())
    }
    rows: dict[str, str] = {}
    for record in re.split(r"\n[ \t]*#", _COMMAND_PATTERN.sub("", text))[1:]:
        name, *fragments = record.split() or [""]
        if name.lower() != "mega":
            name = re.sub(r"_?\{[^{}]*\}$", "", name) or name
            rows[name] = rows.get(name, "") + "".join(fragments).translate(translation_table)
    first_row, code_table = next(iter(rows.values()), ""), dict(options).get("codetable", "")
    return RawAlignment(
        tuple(rows),
        tuple(expand_match_symbols(row, first_row, MATCH_SYMBOL) for row in rows.values()),
        code_table="" if code_table.lower() == "standard" else code_table,
    )
