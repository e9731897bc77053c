"""The commands of `acptree threads` that also work on threads which are not open."""
