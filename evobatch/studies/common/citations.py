"""References that more than one study lists."""

FISHER_MODEL_CITATION = (
    "Venkataram S, Sellis D, Petrov DA (2013). Ploidy and the predictability of evolution in "
    "Fisher's geometric model. arXiv:1312.0556."
)
