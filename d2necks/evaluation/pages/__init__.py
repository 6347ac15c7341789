"""Self-contained HTML pages: no script, and no file or address beside the page."""
