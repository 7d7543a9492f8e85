"""How values are stored: their format, tables with compare-and-set, and files."""
