"""The figures and tables of gene reports, which `report/studies/genes.py` assembles."""
