"""The SQL that reduces a source to cells, from rows or from sketches."""
