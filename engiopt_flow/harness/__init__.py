"""One route for every generator: train, select, evaluate."""
