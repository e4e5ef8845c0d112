"""The review file, in which a user says which attributes are shortcuts and which are not."""
