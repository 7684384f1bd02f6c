"""Whether anyone could tell that a row was used."""
