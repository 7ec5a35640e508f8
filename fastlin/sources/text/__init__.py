"""CSV and TSV files: their records, their layout and what their cells mean."""
