"""The kinds of file that hold a table of records, behind one interface."""
