"""Other recognisers: their weights, how each is run, and how it is scored."""
