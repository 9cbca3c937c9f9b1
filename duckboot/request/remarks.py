"""The openings by which a report knows some sentences."""

NOT_CHECKED = "Not checked"
