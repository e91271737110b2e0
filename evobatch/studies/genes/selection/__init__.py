"""The variables, tables and files of the site, branch and clade models, and of ancestral reconstruction."""
