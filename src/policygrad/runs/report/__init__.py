"""`report`: run folders as one page of learning curves."""
