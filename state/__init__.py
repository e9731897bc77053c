"""Our state folder: private files, claims on threads, and what is kept about each thread."""
