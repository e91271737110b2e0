"""The figures and tables of each study, in a module named after the study."""
