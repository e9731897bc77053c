"""The work of `acptree run`, once its command line has been read."""
