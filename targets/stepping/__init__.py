"""Running actors one SQL statement at a time, whichever the database."""
