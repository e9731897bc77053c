"""What `acptree ps` finds out, and how it draws that."""
