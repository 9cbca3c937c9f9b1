"""What each picture shows, as plain data. `page/` draws it in HTML, and `plots/` with matplotlib."""
