"""GraphFLA's side of benchmarks/landscapes.py, for an interpreter that has it: TABLE OUTPUT [--all]"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from graphfla import analysis
from graphfla.landscape import ProteinLandscape

start = time.process_time()
table = pd.read_csv(sys.argv[1], keep_default_na=False)
landscape = ProteinLandscape().build_from_data(table["sequences"], table["fitness"], verbose=False)
sizes = landscape.basins
measures = {"seconds": time.process_time() - start}
fitness, peaks = landscape.graph.vs["fitness"], landscape.lo_index
measures["basin_size"] = sorted((fitness[peak], int(sizes[peak])) for peak in peaks)
if "--all" in sys.argv:
    kinds = analysis.classify_epistasis(landscape, sample_cut_prob=0)
    measures |= {f"{kind}_epistasis": kinds[kind] for kind in ("magnitude", "sign", "reciprocal_sign")}
    measures |= {
        "gamma": analysis.gamma(landscape, n_jobs=1),
        "roughness_to_slope": analysis.r_s_ratio(landscape),
    }
    sizes = landscape.accessible_paths
    measures["accessible_basin_size"] = sorted((fitness[peak], int(sizes[peak])) for peak in peaks)
Path(sys.argv[2]).write_text(json.dumps(measures))
