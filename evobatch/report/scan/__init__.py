"""The pages of a scan: the overview of all genes and sets, and a page for each leading gene."""
