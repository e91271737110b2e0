import itertools

import numpy as np
import pandas as pd
import pytest

from evobatch.errors import InputError
from tests.formats.table_files import write_workbook

BIT_STRING_TABLE = "genotype,fitness\n00,1\n10,1.1\n01,1.3\n11,1.5\n"
HGVS_TABLE = """accession,hgvs_nt,hgvs_pro,score
x#1,NA,_wt,1
x#2,NA,p.Gly7Ser,1.1
x#3,NA,p.(Leu12Pro),1.3
x#4,NA,p.[Gly7Ser;Leu12Pro],1.5
"""


def test_published_landscapes(run_paths, real_data):
    weinreich = run_paths(real_data / "landscapes" / "weinreich2006.csv")
    assert (weinreich.accessible_paths.item(), weinreich.sizes["order"]) == (18, 120)
    assert weinreich.effective_paths.item() == pytest.approx(12.83, abs=0.005)
    for arguments in ((), ("scale=log10", "fixation=kimura")):
        chou = run_paths(real_data / "landscapes" / "chou2011.csv", *arguments)
        assert (chou.accessible_paths.item(), chou.sizes["order"]) == (24, 24)


@pytest.mark.parametrize(
    ("table", "arguments"),
    [
        (BIT_STRING_TABLE, ()),
        ("11,1.5\n01,1.3\n10,1.1\n00,1\n", ()),
        ("genotype,fitness\n0,1\n10,1.1\n1,1.3\n11,1.5\n", ()),
        ("Growth\n\ngenotype;rate\n'00;1\n'10;1,1\n'01;1,3\n'11;1,5\n", ()),
        ("strain\tA\tB\tMIC\ns1\t0\t0\t1\ns2\t1\t0\t1.1\ns3\t0\t1\t1.3\ns4\t1\t1\t1.5\n", ()),
        ("A,B,fitness\n-,-,1\n+,-,1.1\n-,+,1.3\n+,+,1.5\n", ()),
        ("p42,p104,fitness\nA,E,1\nG,E,1.1\nA,K,1.3\nG,K,1.5\n", ("ancestor=[A,E]",)),
        ("mutations,fitness\nE104K/A42G,1.5\nE104K,1.3\nWT,1\nA42G,1.1\n", ()),
        ('mutations,fitness\n,1\nA42G,1.1\nE104K,1.3\n"A42G, E104K",1.5\n', ()),
        ("mutations,fitness\nTEM-1,1\na,1.1\nb,1.3\na+b,1.5\n", ("ancestor=TEM-1",)),
        ("sequence,fitness\nMAE,1\nMGE,1.1\nMAK,1.3\nMGK,1.5\n", ("ancestor=MAE",)),
        ("genotype,fitness\n01,1\n11,1.1\n00,1.3\n10,1.5\n", ("ancestor=01",)),
        ("genotype,rep1,rep2\n00,0.5,1.5\n10,1.1,NA\n01,,1.3\n11,1,2\n", ("resamples=0",)),
        (BIT_STRING_TABLE.replace("00,1", "00,0.5\n00,1.5"), ("duplicates=replicates", "resamples=0")),
        ("genotype,hot,cold\n00,5,1\n10,4,1.1\n01,3,1.3\n11,2,1.5\n", ("columns.fitness=cold",)),
        ("X,W,fitness\n0,0,1\n1,0,1.1\n0,1,1.3\n1,1,1.5\n", ("columns.fitness=fitness",)),
        ("X,W,fitness\n0,0,1\n1,0,1.1\n0,1,1.3\n1,1,1.5\n", ()),
        ("SE,b,c,growth\n-,-,-,1\n+,-,-,1.1\n-,+,-,1.3\n+,+,-,1.5\n", ()),
        ('"A" "B" "Fitness"\n"1" 0 0 1\n"2" 1 0 1.1\n"3" 0 1 1.3\n"4" 1 1 1.5\n', ()),
        ('"Fitness"\n"00" 1\n"10" 1.1\n"01" 1.3\n"11" 1.5\n', ()),
        (",strain,growth\n0,00,1\n1,10,1.1\n2,01,1.3\n3,11,1.5\n", ()),
        ("a,b,fitness\n(aa),(aa),\nA,E,1\nG,E,1.1\nA,K,1.3\nG,K,1.5\n", ("ancestor=AE",)),
        ("score,variant\n1,wt\n1.1,a\n1.3,b\n1.5,a+b\n", ()),
        ("rep2,rep1,genotype\n1,1,00\n1.1,1.1,10\n1.3,1.3,01\n1.5,1.5,11\n", ("resamples=0",)),
        ("2 2\n0 0 1\n1 0 1.1\n0 1 1.3\n1 1 1.5\n", ()),
        ("3 2\n0 0 1\n1 0 0.1\n2 0 1.1\n0 1 1.3\n1 1 0.2\n2 1 1.5\n", ()),
        (HGVS_TABLE, ("columns.genotype=hgvs_pro", "ancestor=_wt", "missing=lethal")),
        (HGVS_TABLE.replace("_wt", "p.="), ()),
        ("hgvs_nt,score\nc.=,1\nc.4A>G,1.1\nc.9C>T,1.3\nc.[4A>G;9C>T],1.5\nc.4A>T,0.2\n", ()),
        (
            "mutant,mutated_sequence,DMS_score\nA2G,MGE,1.1\nE3K,MAK,1.3\nA2G:E3K,MGK,1.5\n",
            ("ancestor=MAE", "ancestor_fitness=1"),
        ),
        ("mutant,sequence,score\nWT,MAE,1\nA2G,MGE,1.1\nE3K,MAK,1.3\nA2G:E3K,MGK,1.5\n", ("ancestor=MAE",)),
        (BIT_STRING_TABLE.replace("00,1\n", "00,NA\n"), ("ancestor_fitness=1",)),
        ("sequence,fitness\nAE,1\nWE,1.1\nAT,1.3\nWT,1.5\n", ("ancestor=AE",)),
        ("mutations,fitness\nA4G,1\nwt,1.1\nA4G+E9K,1.3\nE9K,1.5\n", ("ancestor=A4G",)),
        (f"genotype,w\n00,0\n10,{np.log2(1.1)}\n01,{np.log2(1.3)}\n11,{np.log2(1.5)}\n", ("scale=log2",)),
    ],
)
def test_every_notation_gives_the_same_orders(run_paths, table, arguments):
    results = run_paths(table, "fixation=proportional", *arguments)
    assert results.order_probability.values[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (BIT_STRING_TABLE + "01,2\n", (), "row 6 repeats genotype 01 of row 4.*duplicates=replicates"),
        (
            BIT_STRING_TABLE.replace("01,1.3\n", ""),
            ("missing=refuse",),
            "no row for 1 of the 4 .*: 01.*missing=lethal",
        ),
        (BIT_STRING_TABLE.replace("00,1\n", ""), ("missing=lethal",), "no row for the ancestor, 00"),
        (BIT_STRING_TABLE.replace("1.3", "high"), (), "row 4: fitness is 'high', which is not a number"),
        (BIT_STRING_TABLE.replace("1.3", "inf"), (), "row 4: fitness is 'inf'"),
        (BIT_STRING_TABLE.replace("1.3", ""), ("missing=refuse",), "row 4: fitness is ''"),
        (BIT_STRING_TABLE.replace("1.3", '"1,300"'), (), "row 4: the comma"),
        (BIT_STRING_TABLE.replace("01,", "010,"), (), "row 4: genotype 010 has 3 digits"),
        (BIT_STRING_TABLE.replace("01,", "O1,"), (), "row 4: 'O1' is not a string of 0 and 1"),
        (BIT_STRING_TABLE.replace("01,", "02,"), (), "row 4 has a 2.*population.ploidy=2"),
        (BIT_STRING_TABLE.replace("1.3", "-1"), ("fixation=kimura",), "row 4: fitness -1.*scale=ln"),
        (BIT_STRING_TABLE, ("population.ploidy=2",), "no heterozygotes.*dominance"),
        (BIT_STRING_TABLE, ("columns.fitness=fitnes",), "Did you mean fitness"),
        ("genotype,fitness_25,fitness_37\n0,1,1\n1,2,0\n", (), "which of fitness_25, fitness_37"),
        (f"genotype,fitness\n{'0' * 21},1\n{'1' * 21},2\n", (), "no two of its genotypes are one mutation"),
        (BIT_STRING_TABLE.replace("01,", "03,"), (), "row 4: '03' is not.*population.ploidy=1"),
        ("genotype,fitness\n" + "".join(f"{i},{i}.5\n" for i in range(16)), (), "row 5: '03' is not"),
        ("mutations,fitness\nwt,1\nA,1.1\nB,1.3\nAB,1.5\n", (), "no genotype has two mutations"),
        ("mutations,fitness\nwt,1\nA4G,1.1\nE9K,1.3\na4g+E9K,1.5\n", (), "A4G and a4g"),
        ("mutations,fitness\nwt,1\nA4G,1.1\nA4T,1.3\nA4C+A4G,1.5\n", (), "row 5 has two mutations at.* A4"),
        ("mutations,fitness\nwt,1\nA4G,1.1\n", ("ancestor=A4T",), "no genotype has A4T"),
        ("A,B,count,fitness\n0,0,0,1\n1,0,1,1.1\n0,1,1,1.3\n1,1,2,1.5\n", ("population.ploidy=1",), "loci"),
        ("sequence,fitness\nMAE,1\nMGE,1.1\nMAK,1.3\n", (), "ancestor=SEQUENCE; the first row has MAE"),
        ("sequence,fitness\nMAE,1\nMGE,1.1\nMK,1.3\n", ("ancestor=MAE",), "row 4: 'MK' has 2 letters"),
        ("mutations,fitness\nwt,1\na,1.1\nb,1.3\na+b,1.5\nTotal,4.9\n", (), "row 6 is headed 'Total'"),
        ("seq,fitness\nMEAN,1\nMEAT,1.1\nMean,1.05\n", ("ancestor=MEAN",), "row 4 is headed 'Mean'"),
        (
            "a,b,fitness\nA,E,1\nG,E,1.1\nA,K,1.3\n,K,1.5\n",
            ("ancestor=AE",),
            "row 5 has no allele at locus a",
        ),
        (BIT_STRING_TABLE, ("target=12",), "no fitness for target=12"),
        (BIT_STRING_TABLE, ("target=00",), "the target is the ancestor"),
        (BIT_STRING_TABLE, ("ancestor_fitness=1",), "row 2 has the ancestor's fitness already"),
        (
            BIT_STRING_TABLE.replace("01,1.3\n", ""),
            ("dominance=0.5",),
            "no fitness for 01, and FA and PA need",
        ),
        ("2 2\n0 0 1\n0 2 1.5\n", (), "row 3: an allele is not among"),
        ("##fileformat=VCFv4.3\n#CHROM\tPOS\tID\tREF\tALT\nX\t7\t.\tT\tC\n", (), "is a VCF file"),
        (
            "mutant,mutated_sequence,DMS_score\nA2G,MGE,1.1\nE3K,MAK,1.3\nA2G:E3K,MGK,1.5\n",
            ("ancestor=MAE",),
            "no row for the ancestor, MAE .the wild type.. Add one with its fitness",
        ),
        (
            f"genotype,fitness\n{'0' * 12},1\n{'1' * 12},2\n",
            ("dominance=0.5", "missing=lethal"),
            "diploid landscape may have",
        ),
    ],
)
def test_invalid_tables_are_rejected_with_the_cause(run_paths, table, arguments, message):
    with pytest.raises(InputError, match=message):
        run_paths(table, *arguments)


@pytest.mark.parametrize("loci", [2, 8])
def test_zero_accessible_orders_is_not_an_error(run_paths, loci):
    results = run_paths(f"genotype,fitness\n{'0' * loci},1\n{'1' * loci},2\n", "missing=lethal")
    assert results.accessible_paths.item() == results.effective_paths.item() == 0
    assert pd.read_csv(results.output_directory / "peaks.csv")["fitness"].tolist() == [2, 1]
    assert pd.read_csv(results.output_directory / "orders.csv").empty


def test_order_support_is_the_probability_that_a_step_is_uphill(run_paths):
    table = "genotype,fitness,se\n00,1,0\n10,1.1,0.1\n01,1.3,0\n11,2,0\n"
    results = run_paths(table)
    assert results.order_support.values[0] == pytest.approx([0.841, 1], abs=0.035)
    summary = pd.read_csv(results.output_directory / "summary.csv").iloc[0]
    assert (summary["accessible_paths_low"], summary["accessible_paths_high"]) == (1, 2)
    assert run_paths(table).resampled_effective_paths.equals(results.resampled_effective_paths)


def test_diploid_notations_agree_with_dominance(run_paths):
    homozygotes = {(0, 0): 1, (1, 0): 1.1, (0, 1): 1.3, (1, 1): 1.5}

    def compute_fitness(copies):
        """Return the fitness at dominance 1.5 of the genotype with `copies` of each mutation."""
        weights = [(1, -0.5, 0), (0, 1.5, 1)]
        return sum(w * weights[a][copies[0]] * weights[b][copies[1]] for (a, b), w in homozygotes.items())

    dosage_rows = "".join(f"{a},{b},{compute_fitness((a, b))}\n" for a, b in np.ndindex(3, 3))
    pairs = itertools.combinations_with_replacement(homozygotes, 2)
    paired_rows = "".join(f"{a}{b}/{c}{d},{compute_fitness((a + c, b + d))}\n" for (a, b), (c, d) in pairs)
    expected = run_paths(BIT_STRING_TABLE, "dominance=1.5").order_probability
    assert not np.allclose(*expected.values)  # the mutations are overdominant, so FA and PA differ
    for table, arguments in (
        ("A,B,fitness\n" + dosage_rows, ["population.ploidy=2"]),
        ("genotype,fitness\n" + paired_rows, []),
        ("allele1,allele2,fitness\n" + paired_rows.replace("/", ","), []),
    ):
        assert run_paths(table, *arguments).order_probability.values == pytest.approx(expected.values)


def test_a_measured_heterozygote_can_close_a_path(run_paths):
    table = "genotype,fitness\nwt/wt,1\na/a,1.1\nb/b,1.3\na+b/a+b,1.5\na/wt,0\n"
    with pytest.raises(InputError, match="no row for the heterozygotes wt/b"):
        run_paths(table)
    results = run_paths(table, "dominance=0.5", "inference=fa")
    assert results.order_probability.values[0] == pytest.approx([0, 1], abs=1e-12)


def test_the_findings_name_the_columns_and_the_omitted_rows(run_paths, tmp_path):
    rows = [["mutant", "MIC", "se"], ["wt", "1", "0"], ["A2A", "1", "0"], ["A2G", "8", "0"]]
    path = write_workbook(tmp_path / "book.xlsx", {"Legend": [["x"]], "Data": rows})
    results = run_paths(path, "sheet=Data", "resamples=0")
    assert "from the column mutant, and fitness from MIC, with standard errors from se" in results.findings
    assert "repeat the wild type were left out: A2A" in results.warnings
