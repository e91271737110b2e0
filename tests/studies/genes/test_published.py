"""Downloads of published data, and agreement with published results."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest

from evobatch.errors import InputError
from evobatch.formats.molecular.newick import parse_newick
from evobatch.studies.common.gene_files import EXAMPLE_DIRECTORY
from evobatch.studies.genes import PublishedFile
from evobatch.studies.genes.reading.published_files import fetch_published_file

CONTENT = (EXAMPLE_DIRECTORY / "gene.fasta").read_bytes()
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def make_published_file(tmp_path, monkeypatch):
    """A function that returns the `PublishedFile` for a file name on a loopback server of the example."""
    monkeypatch.delenv("EVOBATCH_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=EXAMPLE_DIRECTORY)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield lambda name, sha256=DIGEST: PublishedFile(
            url=f"{address}/{name}", sha256=sha256, path="set/a.fa"
        )
        server.shutdown()


def test_a_download_is_cached(make_published_file):
    assert fetch_published_file(make_published_file("gene.fasta")).read_bytes() == CONTENT
    assert fetch_published_file(make_published_file("gone.fasta")).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.fasta", "HTTPError"), ("traits.csv", "checksum is wrong")]
)
def test_a_failed_download_says_how_to_work_offline(make_published_file, name, cause):
    with pytest.raises(InputError, match=f"{cause}.*EVOBATCH_DATA"):
        fetch_published_file(make_published_file(name))


def test_the_data_directory_replaces_the_download(make_published_file, tmp_path, monkeypatch):
    monkeypatch.setenv("EVOBATCH_DATA", str(tmp_path))
    with pytest.raises(InputError, match="is missing"):
        fetch_published_file(make_published_file("gene.fasta"))
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a.fa").write_bytes(CONTENT)
    assert fetch_published_file(make_published_file("gone.fasta")) == tmp_path / "set" / "a.fa"
    with pytest.raises(InputError, match="differs from the published file"):
        fetch_published_file(make_published_file("gene.fasta", "0" * 64))


@pytest.fixture
def data_directory(real_data, monkeypatch):
    """The directory of real data, which is also set as EVOBATCH_DATA so that nothing is downloaded."""
    monkeypatch.setenv("EVOBATCH_DATA", str(real_data))
    return real_data


def test_phytochrome_gives_the_published_tests(run, data_directory):
    dataset = run(experiment="phytochrome", standard_errors="false")[1].squeeze("gene")
    statistics = dataset.lrt_statistic.sel(test=["branch_site_a", "branch_site_b"])
    np.testing.assert_allclose(statistics, [22.67, 23.27], atol=0.01)
    assert dataset.log_likelihood.sel(model="pgbsm_null") == pytest.approx(-28707.974, abs=0.01)
    assert not dataset.significant.sel(test="pgbsm")


def test_mtdna_gives_the_published_sites(run, data_directory):
    dataset = run(experiment="mtdna", models="pgbsm", standard_errors="false")[1]
    assert dataset.log_likelihood.sel(model="pgbsm_null").item() == pytest.approx(-88719.422, abs=0.01)
    assert dataset.site_discovered.sum("site").values.tolist() == [11, 6]


@pytest.mark.parametrize(
    ("directory", "alignment", "tree", "phenotypes", "settings", "expected"),
    [
        ("amaranth", "*.ali", "amaranth.tree", "phenotypes.csv", {"outgroup": "midpoint"}, "179 taxa"),
        ("authors_simulated", "seq*", "tree_data.txt", "phenotypes.csv", {"genetic_code": 2}, "8 taxa"),
        ("bat_opsin", "Fig4E.nex", None, None, {"models": "branch_site_a", "foreground": "T"}, "33 taxa"),
        ("lysozyme", "*Large.nuc", "lysozymeLarge.trees", None, {"models": "m0"}, "19 taxa"),
        ("lysozyme", "*Small.nuc", "lysozymeSmall.trees", None, {"models": "m0"}, "7 taxa"),
        ("mammals", "", "tree.nwk", "phenotypes.csv", {}, "2 genes"),
        (
            "mtdna244",
            "*.phys",
            "all.but.ND6.AUT.FMutSel0.tree",
            None,
            {"models": "m0", "genetic_code": 2},
            "244",
        ),
        ("pepc", "*.fa", "PEPC.tree.nwk", "phenotypes.csv", {}, "71 taxa"),
        ("yeast", "", "spp_unrooted_tree.nwk", "branch_labels.csv", {"outgroup": "midpoint"}, "12 genes"),
    ],
)
def test_public_files_are_accepted_unedited(
    check_settings, data_directory, directory, alignment, tree, phenotypes, settings, expected
):
    names = {"alignment": alignment, "tree": tree, "phenotypes": phenotypes}
    plan, problems = check_settings(
        **{key: data_directory / directory / name for key, name in names.items() if name is not None},
        **settings,
    )
    assert plan[0].startswith(expected)
    assert problems == []


def test_cytochrome_b_gives_the_published_fit(run, data_directory):
    dataset = run(experiment="cytb", standard_errors="false")[1].squeeze()
    assert dataset.log_likelihood.values == pytest.approx([-24536.9, -24525.5], abs=0.1)
    assert dataset.site_discovered.sel(site=[182, 64]).all()


@pytest.mark.slow
def test_pepc_has_no_finding_for_a_random_trait_and_no_change_outside_c4_clades(run, data_directory):
    def run_pepc(tree, table, **settings):
        files = {"alignment": "PEPC.alignment.fa", "tree": tree, "phenotypes": table}
        return run(**{key: data_directory / "pepc" / name for key, name in files.items()}, **settings)[
            1
        ].squeeze()

    random_trait = run_pepc("PEPC.tree.nwk", "made_up_trait.csv", fit_genes="significant")
    assert random_trait.p_value > 0.05
    assert not random_trait.site_discovered.any()
    real, rotated = (
        run_pepc(tree, "phenotypes.csv", standard_errors="false", seed=seed)
        for tree, seed in (("PEPC.tree.nwk", 1), ("rotated.nwk", 2))
    )
    assert rotated.lrt_statistic.item() == pytest.approx(real.lrt_statistic.item(), abs=0.1)
    assert abs(rotated.site_posterior - real.site_posterior).max() < 0.02
    tree = parse_newick(real.m0_tree.item())
    c4_tip_counts = tree.sum_over_descendant_tips(
        real.taxon_state.sel(taxon=list(tree.tip_names)).values == "C4"
    )
    assert real.branch_change_posterior[c4_tip_counts[tree.parent_indices[:-1]] == 0].max() < 0.05


def test_a_paralog_is_reported_and_causes_no_false_positive(run, data_directory):
    files = {"alignment": "YKR050W.fna", "tree": "spp_unrooted_tree.nwk", "phenotypes": "cold.csv"}
    files = {key: data_directory / "yeast" / name for key, name in files.items()}
    outcome, dataset = run(fit_genes="significant", outgroup="midpoint", **files)
    assert dataset.p_value.item() > 0.05
    assert "SMIK" in dataset.suspect_sequences.item()
    assert any("SMIK" in warning for warning in outcome.warnings)
