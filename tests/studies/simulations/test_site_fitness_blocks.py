import numpy as np

from evobatch.studies.site_fitness import Settings


def test_site_fitness_blocks_depend_only_on_the_task_results(tmp_path):
    (tmp_path / "gene.fasta").write_text(">a\nATGGCTAAA\n>b\nATGGCCAGA\n>c\nCTGGATAAG\n")
    (tmp_path / "tree.nwk").write_text("(a:0.3,b:0.3,c:0.6);")
    settings = Settings(alignment=tmp_path / "gene.fasta", tree=tmp_path / "tree.nwk", mutation_sites=2)
    study, results = settings.open_study(), {}
    for tasks in study.iter_task_rounds(results):
        results |= {task.key: task.function(*task.build_arguments()) for task in tasks}

    expected = list(study.iter_blocks(results))
    assert len(expected) == 2
    np.testing.assert_equal(list(settings.open_study().iter_blocks(results)), expected)
