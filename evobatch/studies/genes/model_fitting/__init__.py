"""The study of every run without the trait test: p-values come from χ² or a parametric bootstrap."""
