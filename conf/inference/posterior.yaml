# The chance that each order is the one that happened (walks only)
name: posterior
