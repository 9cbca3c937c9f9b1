"""The openings by which a report knows some sentences."""

LEFT_OUT = "Left out"
NOT_CHECKED = "Not checked"
