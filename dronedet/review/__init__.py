"""The local page on which a person accepts, rejects, relabels and adds objects."""
