"""What acptree keeps on disk about threads, for every engine."""
