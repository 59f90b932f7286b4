"""A reader for each kind of file. Some hold named arrays, the others tables of named columns."""
